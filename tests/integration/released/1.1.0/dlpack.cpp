#include <cstdint>
#include <trainkern/dlpack.hpp>

// The fields of DLTensor that the header reads.
struct Tensor {
  void* data;
  struct {
    int device_type;
  } device;
  int ndim;
  struct {
    std::uint8_t code, bits, lanes;
  } dtype;
  std::int64_t *shape, *strides;
  std::uint64_t byte_offset;
};

int main() {
  float elements[] = {1, 2, 3, 4, 5, 6};
  std::int64_t shape[] = {2, 3};
  const Tensor tensor{elements, {1}, 2, {2, 32, 1}, shape, nullptr, 0};
  return trainkern::from_dlpack<trainkern::MatrixView<const float>>(tensor)(1, 0) == 4 ? 0 : 1;
}
