vector_level: str
compiler: str
torch_headers: str
cuda_compiler: str
cuda_architectures: str
