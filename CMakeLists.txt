# Driven by setup.py, which finds torch, pybind11, nvcc and the GPU architectures.
cmake_minimum_required(VERSION 3.24)
project(dgnn_fast LANGUAGES CXX)

set(TORCH_ROOT "" CACHE PATH "The folder of the torch package")
option(DGNN_CUDA "Build the CUDA kernels" OFF)
option(DGNN_WERROR "Treat warnings as errors" OFF)
set(DGNN_CUDA_ON_HOST "" CACHE PATH
    "For tests: build only the CUDA sources, for the host, with this folder's cuda/runtime.h")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${DGNN_WERROR})
# The loaded torch supplies libtorch_cpu, wherever it is installed.
set(CMAKE_SKIP_RPATH ON)
find_library(TORCH_CPU torch_cpu PATHS "${TORCH_ROOT}/lib" NO_DEFAULT_PATH NO_CACHE REQUIRED)

file(GLOB OP_SOURCES CONFIGURE_DEPENDS csrc/ops/*.cpp)

function(add_op_library name)
  add_library(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES PREFIX "" SUFFIX ".so")
  target_include_directories(${name} PRIVATE ${DGNN_CUDA_ON_HOST} csrc)
  target_include_directories(${name} SYSTEM PRIVATE "${TORCH_ROOT}/include")
  # The stable ABI of torch 2.10, so that one binary loads under every later torch.
  target_compile_definitions(${name} PRIVATE TORCH_TARGET_VERSION=0x020a000000000000)
  target_compile_options(${name} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")
  target_link_libraries(${name} PRIVATE "${TORCH_CPU}" ${CMAKE_DL_LIBS})
endfunction()

if(DGNN_CUDA_ON_HOST)
  set_source_files_properties(csrc/cuda/launch.cu PROPERTIES LANGUAGE CXX)
  add_op_library(_ops_cuda_on_host ${OP_SOURCES} csrc/cuda/launch.cu)
  target_compile_definitions(_ops_cuda_on_host PRIVATE DGNN_CUDA)
  target_compile_options(_ops_cuda_on_host PRIVATE -Wno-unknown-pragmas)
  return()
endif()

file(GLOB CPU_SOURCES CONFIGURE_DEPENDS csrc/cpu/*.cpp csrc/history/*.cpp)
add_op_library(_ops_cpu ${OP_SOURCES} ${CPU_SOURCES})
target_compile_options(_ops_cpu PRIVATE -fopenmp-simd -fno-math-errno -fno-trapping-math)
target_precompile_headers(_ops_cpu PRIVATE csrc/cpu/launch.h)

set(CUDA_ARCHITECTURES "")
if(DGNN_CUDA)
  enable_language(CUDA)
  string(REPLACE ";" " " CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
  # A source has one language in CMake, so nvcc reaches each op through a one-line file.
  file(GLOB CUDA_SOURCES CONFIGURE_DEPENDS csrc/cuda/*.cu)
  foreach(source ${OP_SOURCES})
    get_filename_component(op ${source} NAME_WE)
    file(CONFIGURE OUTPUT cuda/${op}.cu CONTENT "#include \"${source}\"\n")
    list(APPEND CUDA_SOURCES ${CMAKE_BINARY_DIR}/cuda/${op}.cu)
  endforeach()
  add_op_library(_ops_cuda ${CUDA_SOURCES})
  set_target_properties(_ops_cuda PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Static)
  target_compile_definitions(_ops_cuda PRIVATE DGNN_CUDA)
  target_compile_options(_ops_cuda PRIVATE --extended-lambda --expt-relaxed-constexpr
                                           -Xptxas=--warn-on-spills)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
pybind11_add_module(_build NO_EXTRAS csrc/build_info.cpp)
target_include_directories(_build PRIVATE csrc)
target_include_directories(_build SYSTEM PRIVATE "${TORCH_ROOT}/include")
target_compile_options(_build PRIVATE -O0)
target_compile_definitions(_build PRIVATE
  DGNN_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}"
  DGNN_CUDA_COMPILER="$<$<BOOL:${DGNN_CUDA}>:${CMAKE_CUDA_COMPILER_VERSION}>"
  DGNN_CUDA_ARCHITECTURES="${CUDA_ARCHITECTURES}")
