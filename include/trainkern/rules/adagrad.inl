// The equations of element-wise Adagrad, for the vector of weights that `at` gives access to.
//
//   g += decay w    s += g^2    w -= lr / (1 + (t - 1) lr_decay) g / (sqrt(initial + s) + epsilon)

template <class C>
class Equations<AdagradRule, C> {
  using V = Vec<C>;

 public:
  // Epsilon stays a normal number, since a flushed one would give 0 / 0 for a zero gradient.
  TRAINKERN_DETAIL_INLINE explicit Equations(const AdagradRule& rule)
      : initial_(splat_as<C>(rule.options().initial_accumulator)),
        epsilon_(splat(max_of(static_cast<C>(rule.options().epsilon), Limits<C>::smallest_normal))),
        learning_rate_decay_(rule.options().learning_rate_decay) {}

  TRAINKERN_DETAIL_INLINE void start(const RuleStep& step) {
    descent_ = splat_as<C>(-step.learning_rate / (1 + static_cast<double>(step.number - 1) * learning_rate_decay_));
    decay_ = splat_as<C>(step.weight_decay);
  }

  [[nodiscard]] TRAINKERN_DETAIL_INLINE static std::size_t slot_count() { return 1; }
  TRAINKERN_DETAIL_INLINE static void set_row_count(std::int64_t /*count*/) {}

  template <class At>
  [[nodiscard]] TRAINKERN_DETAIL_INLINE V new_weights(const At& at) const {
    const V w = at.weights();
    const V g = mul_add(decay_, w, at.gradient());
    const V s = smaller(mul_add(g, g, at.slot(AdagradRule::accumulator)), splat(Limits<C>::largest));
    at.set_slot(AdagradRule::accumulator, s);
    // The root falls below |g| only if the square has underflowed, which would let a step exceed the learning rate.
    const V root = larger(sqrt(s + initial_), magnitude<C>(g));
    return mul_add(descent_, g / (root + epsilon_), w);
  }

 private:
  V initial_, epsilon_, descent_{}, decay_{};
  double learning_rate_decay_;
};
