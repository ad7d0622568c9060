/// Does nothing but multiply-adds, on as many independent sums as a tile has. Returns the operations done.
inline Index spin_fma(Target /*target*/, Index rounds, float factor) {
  constexpr int count = Target::tile_rows * Target::tile_vectors;
  F32 sums[count];
  for (int i = 0; i < count; ++i) sums[i] = splat(static_cast<float>(i) + factor);
  const F32 a = splat(factor);
  for (Index round = 0; round < rounds; ++round) {
#pragma GCC unroll 32
    for (F32& sum : sums) sum = mul_add(sum, a, a);
  }
  F32 total = splat(0.0F);
  for (const F32 sum : sums) total = total + sum;
  benchmark::DoNotOptimize(sum_lanes<float>(total));
  return 2 * rounds * count * lanes<float>;
}
