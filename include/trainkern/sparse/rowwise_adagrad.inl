// The equations of row-wise Adagrad: one accumulator for a row, and then the weights that `at` stands on.
//
//   s += mean(g^2)    w = (1 - lr decay) w - lr g / (sqrt(s) + epsilon)

template <class C>
class Equations<RowwiseAdagradRule, C> {
  using V = Vec<C>;
  using Limits = std::numeric_limits<C>;

 public:
  // Epsilon stays a normal number, since a flushed one would give 0 / 0 for a zero gradient.
  TRAINKERN_DETAIL_INLINE explicit Equations(const RowwiseAdagradRule& rule)
      : epsilon_(std::max(static_cast<C>(rule.options().epsilon), 16 * Limits::min())),
        epsilon_is_tiny_(epsilon_ * Limits::epsilon() < std::sqrt(Limits::min())) {}

  TRAINKERN_DETAIL_INLINE void start(const RuleStep& step) {
    learning_rate_ = static_cast<C>(step.learning_rate);
    decay_ = splat_as<C>(1 - step.learning_rate * step.weight_decay);
  }

  [[nodiscard]] TRAINKERN_DETAIL_INLINE static std::size_t slot_count() { return 0; }
  TRAINKERN_DETAIL_INLINE static void set_row_count(std::int64_t /*count*/) {}

  /// The weights that follow are those of a row with this accumulator and this gradient.
  TRAINKERN_DETAIL_INLINE void start_row(C& accumulator, const C* gradient, Index cols) {
    // Each term is divided beforehand, so that the sum is finite whenever the squares are.
    const V share = splat(1 / static_cast<C>(std::max<Index>(cols, 1)));
    V mean_square = splat(C{0});
    for_each_vector<C>(cols, [&](Index c, auto count) {
      const V g = load(gradient + c, count);
      mean_square = mul_add(share * g, g, mean_square);
    });
    accumulator = std::min(accumulator + total_of_lanes(mean_square)[0], Limits::max());
    C root = sqrt(splat(accumulator))[0];
    const bool may_have_underflowed = accumulator < Limits::min() / Limits::epsilon();
    if (epsilon_is_tiny_ && may_have_underflowed) root = std::max(root, root_mean_square(gradient, cols));
    descent_ = splat(-learning_rate_ / (root + epsilon_));
  }

  template <class At>
  [[nodiscard]] TRAINKERN_DETAIL_INLINE V new_weights(const At& at) const {
    return mul_add(descent_, at.gradient(), decay_ * at.weights());
  }

 private:
  /// The root of the gradient's mean square, without its underflow. That shows once epsilon is too small to hide it.
  TRAINKERN_DETAIL_COLD static C root_mean_square(const C* gradient, Index cols) {
    C largest = 0;
    for (Index c = 0; c < cols; ++c) largest = std::max(largest, std::abs(gradient[c]));
    if (largest == 0) return 0;
    C sum = 0;
    for (Index c = 0; c < cols; ++c) sum += (gradient[c] / largest) * (gradient[c] / largest);
    return largest * std::sqrt(sum / static_cast<C>(cols));
  }

  V decay_{}, descent_{};
  C learning_rate_ = 0, epsilon_;
  bool epsilon_is_tiny_;
};
