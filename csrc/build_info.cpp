// Facts about this build. No tensor passes through pybind11, which would tie it to one torch.
#include <pybind11/pybind11.h>
#include <torch/headeronly/version.h>

#include "cpu/vector_level.h"

PYBIND11_MODULE(_build, module) {
  const char* levels[] = {"portable", "avx2", "avx512"};
  module.attr("vector_level") = levels[static_cast<int>(dgnn::vector_level())];
  module.attr("compiler") = DGNN_COMPILER;
  module.attr("torch_headers") = TORCH_VERSION;
  module.attr("cuda_compiler") = DGNN_CUDA_COMPILER;
  module.attr("cuda_architectures") = DGNN_CUDA_ARCHITECTURES;
}
