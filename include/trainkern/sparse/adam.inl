// Adam's equations, for the weights that `at` stands on.
//
//   m = b1 m + (1 - b1) g    v = b2 v + (1 - b2) g^2    w = (1 - lr decay) w - step_size m / (sqrt(v) + epsilon)

template <class C>
class Equations<AdamRule, C> {
  using V = Vec<C>;

 public:
  static constexpr std::size_t most_slots = 2;

  TRAINKERN_DETAIL_INLINE explicit Equations(const RuleStep<AdamRule>& step)
      : beta1_(splat_as<C>(step.rule->options().beta1)),
        gain1_(splat_as<C>(1 - step.rule->options().beta1)),
        beta2_(splat_as<C>(step.rule->options().beta2)),
        gain2_(splat_as<C>(1 - step.rule->options().beta2)),
        decay_(splat_as<C>(1 - step.learning_rate * step.weight_decay)),
        rule_(*step.rule),
        learning_rate_(step.learning_rate),
        per_row_(step.rule->counts_rows()) {
    correct_bias(step.number);
  }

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
    return mul_add(descent_, m / (sqrt(v) + epsilon_), decay_ * w);
  }

 private:
  /// Epsilon stays a normal number, since a flushed one would give 0 / 0 for a zero gradient.
  TRAINKERN_DETAIL_INLINE void correct_bias(std::int64_t t) {
    const AdamRule::Corrected corrected = rule_.corrected(learning_rate_, t);
    descent_ = splat_as<C>(-corrected.step_size);
    epsilon_ = splat(std::max(static_cast<C>(corrected.epsilon), std::numeric_limits<C>::min()));
  }

  V beta1_, gain1_, beta2_, gain2_, decay_, descent_, epsilon_;
  const AdamRule& rule_;
  double learning_rate_;
  bool per_row_;
};
