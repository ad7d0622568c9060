// The equations of row-wise Adagrad: accumulate() runs once for a row, and then new_weights() for each vector of it.
//
//   s += mean(g^2)    w = (1 - lr decay) w - lr g / (sqrt(s) + epsilon)

template <class C>
class Equations<RowwiseAdagradRule, C> {
  using V = Vec<C>;

 public:
  // Epsilon stays a normal number, since a flushed one would give 0 / 0 for a zero gradient. The factor 16 keeps
  // learning_rate / epsilon finite, for rates up to 10.
  TRAINKERN_DETAIL_INLINE explicit Equations(const RowwiseAdagradRule& rule)
      : epsilon_(max_of(static_cast<C>(rule.options().epsilon), 16 * Limits<C>::smallest_normal)),
        epsilon_is_tiny_(epsilon_ * Limits<C>::epsilon < std::sqrt(Limits<C>::smallest_normal)) {}

  TRAINKERN_DETAIL_INLINE void start(const RuleStep& step) {
    learning_rate_ = static_cast<C>(step.learning_rate);
    decay_ = splat_as<C>(1 - step.learning_rate * step.weight_decay);
  }

  /// It counts slots with a value for each weight, which the accumulator is not.
  [[nodiscard]] TRAINKERN_DETAIL_INLINE static std::size_t slot_count() { return 0; }
  TRAINKERN_DETAIL_INLINE static void set_row_count(std::int64_t /*count*/) {}

  /// Updates a row's accumulator, and returns the factor of its gradient.
  template <class Row>
  [[nodiscard]] TRAINKERN_DETAIL_INLINE C accumulate(C& accumulator, const Row& gradient) const {
    // Each term is divided beforehand, so that the sum is finite whenever the squares are.
    const V share = splat(1 / static_cast<C>(max_of<Index>(gradient.cols, 1)));
    const C mean_square = gradient.sum([share](V sum, V g) { return mul_add(share * g, g, sum); });
    accumulator = min_of(accumulator + mean_square, Limits<C>::largest);
    C root = first_lane(sqrt(splat(accumulator)));
    const bool may_have_underflowed = accumulator < Limits<C>::smallest_normal / Limits<C>::epsilon;
    if (epsilon_is_tiny_ && may_have_underflowed) root = max_of(root, root_mean_square(gradient));
    return -learning_rate_ / (root + epsilon_);
  }

  /// The weights that follow are those of a row with this factor.
  TRAINKERN_DETAIL_INLINE void start_row(C factor) { descent_ = splat(factor); }

  template <class At>
  [[nodiscard]] TRAINKERN_DETAIL_INLINE V new_weights(const At& at) const {
    return mul_add(descent_, at.gradient(), decay_ * at.weights());
  }

 private:
  /// The root of the gradient's mean square, scaled so that the squares do not underflow. Only a tiny epsilon needs it.
  template <class Row>
  TRAINKERN_DETAIL_COLD static C root_mean_square(const Row gradient) {
    const C largest = gradient.largest_magnitude();
    if (largest == 0) return 0;
    const C squares = gradient.sum([largest](V sum, V g) { return mul_add(g / largest, g / largest, sum); });
    return largest * std::sqrt(squares / static_cast<C>(gradient.cols));
  }

  V decay_{}, descent_{};
  C learning_rate_ = 0, epsilon_;
  bool epsilon_is_tiny_;
};
