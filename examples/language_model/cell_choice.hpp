#pragma once

// The recurrent layer of a block, as --cell names it.

#include <array>
#include <stdexcept>
#include <string>
#include <string_view>
#include <trainkern/trainkern.hpp>
#include <utility>

namespace language_model {

namespace tk = trainkern;

constexpr std::array<std::string_view, 8> cell_names{
    "lstm", "gru", "simple_rnn", "layer_norm_lstm", "layer_norm_gru", "projected_lstm", "min_gru", "slstm"};

/// The choices that the command line makes for the recurrent layers.
struct CellChoice {
  std::string name = "lstm";
  bool shared_by_batch = false;
};

/// Three members of a Module, of which one holds a layer.
class ChosenCell {
 public:
  ChosenCell(tk::Module& owner, const CellChoice& choice, tk::Index width, double rate, tk::SeedGenerator seeds)
      : lstm_(owner, "lstm"), gru_(owner, "gru"), traced_(owner, "cell") {
    const tk::RecurrentOptions options{
        .dropout = rate,
        .recurrent_dropout = choice.name == "min_gru" ? 0 : rate,  // it has no such product
        .stateful = true,
        .shared_by_batch = choice.shared_by_batch};
    if (choice.name == "lstm") {
      lstm_.emplace(width, width, std::move(seeds), options);
    } else if (choice.name == "gru") {
      gru_.emplace(width, width, std::move(seeds), options);
    } else {
      traced_.emplace(equations_of(choice.name, width), width, width, std::move(seeds), options);
    }
  }

  /// Calls use(the layer).
  template <class Use>
  auto visit(const Use& use) {
    if (lstm_) return use(*lstm_);
    return gru_ ? use(*gru_) : use(*traced_);
  }

  [[nodiscard]] tk::Index outputs() {
    return visit([](const auto& layer) { return layer.outputs(); });
  }

 private:
  static tk::CellDefinition equations_of(const std::string& name, tk::Index width) {
    if (name == "simple_rnn") return tk::cells::simple_rnn;
    if (name == "layer_norm_lstm") return tk::cells::layer_norm_lstm;
    if (name == "layer_norm_gru") return tk::cells::layer_norm_gru;
    if (name == "projected_lstm") return tk::cells::projected_lstm(width / 2);
    if (name == "min_gru") return tk::cells::min_gru;
    if (name == "slstm") return tk::cells::slstm(/*heads=*/4);
    throw std::runtime_error("there is no cell called " + name);
  }

  tk::Tracked<tk::Lstm<float>> lstm_;
  tk::Tracked<tk::Gru<float>> gru_;
  tk::Tracked<tk::Recurrent<float>> traced_;
};

}  // namespace language_model
