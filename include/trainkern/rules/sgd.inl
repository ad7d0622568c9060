// The equations of gradient descent, for the vector of weights that `at` gives access to.
//
//   g += decay w    m = momentum m + g    w -= lr m, or with Nesterov's momentum, w -= lr (g + momentum m)

template <class C>
class Equations<SgdRule, C> {
  using V = Vec<C>;

 public:
  TRAINKERN_DETAIL_INLINE explicit Equations(const SgdRule& rule)
      : momentum_(splat_as<C>(rule.options().momentum)),
        has_momentum_(rule.slot_count() > 0),
        nesterov_(rule.options().nesterov) {}

  TRAINKERN_DETAIL_INLINE void start(const RuleStep& step) {
    descent_ = splat_as<C>(-step.learning_rate);
    decay_ = splat_as<C>(step.weight_decay);
  }

  [[nodiscard]] TRAINKERN_DETAIL_INLINE std::size_t slot_count() const { return has_momentum_ ? 1 : 0; }
  TRAINKERN_DETAIL_INLINE static void set_row_count(std::int64_t /*count*/) {}

  template <class At>
  [[nodiscard]] TRAINKERN_DETAIL_INLINE V new_weights(const At& at) const {
    const V w = at.weights();
    const V g = mul_add(decay_, w, at.gradient());
    if (!has_momentum_) return mul_add(descent_, g, w);
    const V m = mul_add(momentum_, at.slot(SgdRule::momentum), g);
    at.set_slot(SgdRule::momentum, m);
    return mul_add(descent_, nesterov_ ? mul_add(momentum_, m, g) : m, w);
  }

 private:
  V momentum_, descent_{}, decay_{};
  bool has_momentum_, nesterov_;
};
