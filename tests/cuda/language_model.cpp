// The GPU's example as C++, for the test bed.

#include "cuda_language_model/main.cu"
