// Adam's equations, for the vector of weights that `at` gives access to.
//
//   m = b1 m + (1 - b1) g    v = b2 v + (1 - b2) g^2
//   w = (1 - lr decay) w - lr sqrt(1 - b2^t) / (1 - b1^t) m / (sqrt(v) + epsilon)

template <class C>
class Equations<AdamRule, C> {
  using V = Vec<C>;

 public:
  TRAINKERN_DETAIL_INLINE explicit Equations(const AdamRule& rule)
      : beta1_(splat_as<C>(rule.options().beta1)),
        gain1_(splat_as<C>(1 - rule.options().beta1)),
        beta2_(splat_as<C>(rule.options().beta2)),
        gain2_(splat_as<C>(1 - rule.options().beta2)),
        rule_(rule),
        underflow_gradient_(std::sqrt(Limits<C>::smallest_normal / (1 - rule.options().beta2))) {}

  /// The rows that follow are of this step.
  TRAINKERN_DETAIL_INLINE void start(const RuleStep& step) {
    learning_rate_ = step.learning_rate;
    per_row_ = step.counts_rows;
    decay_ = splat_as<C>(1 - step.learning_rate * step.weight_decay);
    correct_bias(step.number);
  }

  [[nodiscard]] TRAINKERN_DETAIL_INLINE static std::size_t slot_count() { return 2; }

  /// The next row has had this many updates, the coming one included.
  TRAINKERN_DETAIL_INLINE void set_row_count(std::int64_t count) {
    if (per_row_) correct_bias(count);
  }

  template <class At>
  [[nodiscard]] TRAINKERN_DETAIL_INLINE V new_weights(const At& at) const {
    const V g = at.gradient();
    const V m = mul_add(beta1_, at.slot(AdamRule::momentum), gain1_ * g);
    const V v = mul_add(beta2_, at.slot(AdamRule::velocity), gain2_ * g * g);
    const V w = at.weights();
    at.set_slot(AdamRule::momentum, m);
    at.set_slot(AdamRule::velocity, v);
    const V root = epsilon_is_tiny_ ? larger(sqrt(v), root_from_momentum(m)) : sqrt(v);
    return mul_add(descent_, m / (root + epsilon_), decay_ * w);
  }

 private:
  /// A floor for sqrt(v). v underflows long before m does, and with a tiny epsilon m / sqrt(v) would then be huge. The
  /// floor is what sqrt(v) would be for a constant gradient, which holds the step to about the learning rate.
  [[nodiscard]] TRAINKERN_DETAIL_INLINE V root_from_momentum(V m) const {
    const V steady_root = magnitude<C>(m) * splat_as<C>(bias_.root_of_second / bias_.first);
    return smaller(steady_root, splat_as<C>(underflow_gradient_));
  }

  TRAINKERN_DETAIL_INLINE void correct_bias(std::int64_t t) {
    if (t != bias_.t) bias_ = rule_.bias_factors(t);
    descent_ = splat_as<C>(-learning_rate_ * bias_.root_of_second / bias_.first);
    double epsilon = rule_.options().epsilon;
    if (rule_.options().epsilon_mode == EpsilonMode::torch_adam) epsilon *= bias_.root_of_second;
    // It stays a normal number, since a flushed one would give 0 / 0 for a zero gradient.
    epsilon_ = splat(max_of(static_cast<C>(epsilon), Limits<C>::smallest_normal));
    epsilon_is_tiny_ = epsilon * Limits<C>::epsilon < underflow_gradient_;
  }

  V beta1_, gain1_, beta2_, gain2_, decay_{}, descent_{}, epsilon_{};
  const AdamRule& rule_;
  AdamRule::BiasFactors bias_;
  double learning_rate_ = 0;
  double underflow_gradient_;  // the largest gradient whose share in v underflows
  bool per_row_ = false, epsilon_is_tiny_ = false;
};
