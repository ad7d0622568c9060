// The instructions of traced cells, each over the records of a tile.

/// Calls write(r, out) for each record. That may store whole vectors: what lies past the last column is put back.
template <class T, class Write>
TRAINKERN_DETAIL_INLINE void write_rows(const ProgramTile<T>& tile, const Instruction& instruction, Write write) {
  const Index width = instruction.width, count = tile.count;
  const auto outs = tile.at(instruction.out);
  const bool overshoots = width % lanes<T> != 0;
  Vec<T> past = splat(T{0});
  for (Index r = 0; r < count; ++r) {
    T* const out = outs[r];
    if (overshoots) past = load(out + width);
    write(r, out);
    if (overshoots) store(out + width, past);
  }
}

/// out = function(operands), a vector at a time.
template <std::size_t... k, class T, class Function>
TRAINKERN_DETAIL_INLINE void map_rows(const ProgramTile<T>& tile, const Instruction& instruction, Function function) {
  const std::array operands{tile.at(instruction.in[k])...};
  write_rows(tile, instruction, [=, width = instruction.width](Index r, T* out) {
    const T* const in[]{operands[k][r]...};
    for (Index c = 0; c < width; c += lanes<T>) store(out + c, function(load(in[k] + c)...));
  });
}

template <class T>
TRAINKERN_DETAIL_INLINE void apply_dropout(const ProgramTile<T>& tile, const Instruction& instruction) {
  const MaskRows mask = MaskAccess::rows(mask_of(tile.job.masks.of(instruction.mask), 0));
  const auto in = tile.at(instruction.in[0]);
  const Vec<T> scale = splat_as<T>(mask.scale);
  write_rows(tile, instruction, [&](Index r, T* out) {
    for (Index c = 0; c < instruction.width; c += lanes<T>) {
      const unsigned bits = mask.words != nullptr ? kept_lanes<T>(mask, tile.place(r).sample, c) : ~0U;
      store(out + c, keep(load(in[r] + c) * scale, bits));
    }
  });
}

template <class T>
TRAINKERN_DETAIL_INLINE void expand_zoneout_mask(const ProgramTile<T>& tile, const Instruction& instruction) {
  const MaskRows mask = MaskAccess::rows(mask_of(tile.job.masks.of(instruction.mask), 0));
  const Vec<T> value = splat_as<T>(mask.words != nullptr ? 1 : 1 - instruction.number);
  write_rows(tile, instruction, [&](Index r, T* out) {
    const Index row = tile.place(r).step * tile.job.batch + tile.place(r).sample;
    for (Index c = 0; c < instruction.width; c += lanes<T>)
      store(out + c, keep(value, mask.words != nullptr ? kept_lanes<T>(mask, row, c) : ~0U));
  });
}

/// Runs an instruction that an LSTM or a GRU can have. Returns false for any other.
template <class T>
bool run_gate_instruction(Target /*target*/, const ProgramTile<T>& tile, const Instruction& instruction) {
  using V = Vec<T>;
  const auto unary = [&](auto function) { map_rows<0>(tile, instruction, function); };
  const auto binary = [&](auto function) { map_rows<0, 1>(tile, instruction, function); };
  const V zero = splat(T{0}), one = splat(T{1});
  switch (instruction.operation) {
    case Operation::copy:
      unary([=](V a) { return a; });
      break;
    case Operation::add:
      binary([=](V a, V b) { return a + b; });
      break;
    case Operation::subtract:
      binary([=](V a, V b) { return a - b; });
      break;
    case Operation::multiply:
      binary([=](V a, V b) { return a * b; });
      break;
    case Operation::multiply_add:
      map_rows<0, 1, 2>(tile, instruction, [=](V a, V b, V c) { return mul_add(a, b, c); });
      break;
    case Operation::tanh:
      unary([=](V a) { return tanh(a); });
      break;
    case Operation::sigmoid:
      unary([=](V a) { return sigmoid(a); });
      break;
    case Operation::relu:
      unary([=](V a) { return activate_lanes(Activation::relu, a); });
      break;
    case Operation::hard_sigmoid:
      unary([=](V a) { return activate_lanes(Activation::hard_sigmoid, a); });
      break;
    case Operation::tanh_backward:
      binary([=](V d, V y) { return d * (one - y * y); });
      break;
    case Operation::sigmoid_backward:
      binary([=](V d, V y) { return d * (y * (one - y)); });
      break;
    case Operation::relu_backward:
      binary([=](V d, V y) { return where_less(zero, y, d, zero); });
      break;
    case Operation::hard_sigmoid_backward:
      binary([=](V d, V y) { return where_less(zero, y * (one - y), d / splat(T{6}), zero); });
      break;
    case Operation::zoneout_mask:
      expand_zoneout_mask(tile, instruction);
      break;
    default:
      return false;
  }
  return true;
}

template <class T>
NormOptions<T> norm_of(const Instruction& instruction) {
  const Operation operation = instruction.operation;
  const bool is_rms = operation == Operation::rms_norm || operation == Operation::rms_norm_backward;
  return {.kind = is_rms ? Norm::rms : Norm::layer, .epsilon = instruction.number};
}

template <class T>
TRAINKERN_DETAIL_NOINLINE void normalize_row(const NormOptions<T>& norm, const T* x, Index width, T* out) {
  const RowScaling<T> scaling = scaling_of(x, width, norm);
  if (!scaling.is_ordinary())
    return scalar::write_rescaled_out({}, NormForward<T, T>{.x = {x, 1, width}, .out = {out, 1, width}, .norm = norm},
                                      0);
  for (Index c = 0; c < width; c += lanes<T>) store(out + c, scaling.normalized(load(x + c)));
}

template <class T>
TRAINKERN_DETAIL_NOINLINE void normalize_row_backward(const NormOptions<T>& norm, const T* d, const T* x, Index width,
                                                      T* d_x) {
  const Vec<T> zero = splat(T{0});
  const RowScaling<T> scaling = scaling_of(x, width, norm);
  const auto totals = sums_along_row<T, 2, 2>(width, [=](Index c, auto count, Vec<T>* sums) {
    const Vec<T> g = load(d + c, count);
    sums[0] = sums[0] + g;
    sums[1] = mul_add(g, fill_past<T>(count, scaling.normalized(load(x + c)), zero), sums[1]);
  });
  const RowGradient<T> gradient(norm, scaling, totals[0], totals[1]);
  if (!gradient.is_ordinary()) {
    const NormBackward<T, T, T> job{.d_out = {d, 1, width}, .x = {x, 1, width}, .d_x = {d_x, 1, width}, .norm = norm};
    return scalar::write_rescaled_d_x({}, job, 0);
  }
  for (Index c = 0; c < width; c += lanes<T>) store(d_x + c, gradient.d_x(load(x + c), load(d + c), splat(T{1}), zero));
}

/// `less` where a < b, `greater` where a > b, and otherwise their mean.
template <class T, class V>
TRAINKERN_DETAIL_INLINE V choose_by_order(V a, V b, V less, V greater) {
  const V half = splat(T{0.5});
  return where_less(a, b, less, where_less(b, a, greater, half * less + half * greater));
}

template <class T>
void run_other_instruction(Target /*target*/, const ProgramTile<T>& tile, const Instruction& instruction) {
  using V = Vec<T>;
  const Index width = instruction.width;
  const auto first = tile.at(instruction.in[0]), second = tile.at(instruction.in[1]);
  switch (instruction.operation) {
    case Operation::divide:
      return map_rows<0, 1>(tile, instruction, [=](V a, V b) { return a / b; });
    case Operation::max:
      return map_rows<0, 1>(tile, instruction, [=](V a, V b) { return choose_by_order<T>(a, b, b, a); });
    case Operation::min:
      return map_rows<0, 1>(tile, instruction, [=](V a, V b) { return choose_by_order<T>(a, b, a, b); });
    case Operation::max_backward:
      return map_rows<0, 1, 2>(tile, instruction,
                               [=](V d, V a, V b) { return choose_by_order<T>(a, b, splat(T{0}), d); });
    case Operation::exp:
      return map_rows<0>(tile, instruction, [=](V a) { return exp_of(a); });
    case Operation::log:
      return map_rows<0>(tile, instruction, [=](V a) { return log_of(a); });
    case Operation::sqrt:
      return map_rows<0>(tile, instruction, [=](V a) { return sqrt(a); });
    case Operation::softplus:
      return map_rows<0>(tile, instruction, [=](V a) { return softplus_of<T>(a); });
    case Operation::dropout:
      return apply_dropout(tile, instruction);
    case Operation::broadcast:
      return write_rows(tile, instruction, [=](Index r, T* out) {
        const V value = splat(*first[r]);
        for (Index c = 0; c < width; c += lanes<T>) store(out + c, value);
      });
    case Operation::row_sum:
      for (Index r = 0; r < tile.count; ++r) {
        const auto element = [in = first[r]](Index c, auto count) { return load(in + c, count); };
        *tile.at(instruction.out)[r] = static_cast<T>(sum_along_row<T>(width, element));
      }
      return;
    case Operation::layer_norm:
    case Operation::rms_norm:
      return write_rows(tile, instruction,
                        [&](Index r, T* out) { normalize_row(norm_of<T>(instruction), first[r], width, out); });
    default:  // layer_norm_backward and rms_norm_backward
      return write_rows(tile, instruction, [&](Index r, T* out) {
        normalize_row_backward(norm_of<T>(instruction), first[r], second[r], width, out);
      });
  }
}
