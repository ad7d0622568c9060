// The functions of activations.inl in double: the standard library's, a lane at a time.

inline F64 exp_of_negative(F64 x) {
  return each_lane<double>(x, [](double value) { return std::exp(value); });
}

inline F64 log1p_of_fraction(F64 x) {
  return each_lane<double>(x, [](double value) { return std::log1p(value); });
}

inline F64 activate_lanes(Activation activation, F64 x) {
  if (activation == Activation::linear) return x;
  return each_lane<double>(x, [activation](double value) { return activate(activation, value); });
}
