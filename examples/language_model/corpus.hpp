#pragma once

// The text, as tokens in batches.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "common/files.hpp"
#include "words.hpp"

namespace language_model {

using Token = std::int32_t;

constexpr std::size_t stream_count = 32, batch_steps = 64;

/// Element step * stream_count + stream: a token, and the one that follows it.
struct Batch {
  std::vector<Token> inputs, targets;
};

/// Cuts tokens into streams that are read side by side, so that each batch goes on where the last one ended.
class Streams {
 public:
  explicit Streams(std::span<const Token> tokens) : tokens_(tokens), length_((tokens.size() - 1) / stream_count) {}

  [[nodiscard]] std::size_t positions() const { return length_ * stream_count; }
  [[nodiscard]] std::size_t batches() const { return (length_ + batch_steps - 1) / batch_steps; }

  void fill(std::size_t index, Batch& batch) const {
    batch.inputs.clear();
    batch.targets.clear();
    for (std::size_t step = index * batch_steps; step < std::min(length_, (index + 1) * batch_steps); ++step) {
      for (std::size_t stream = 0; stream < stream_count; ++stream) {
        batch.inputs.push_back(tokens_[stream * length_ + step]);
        batch.targets.push_back(tokens_[stream * length_ + step + 1]);
      }
    }
  }

 private:
  std::span<const Token> tokens_;
  std::size_t length_;
};

enum class Unit { byte, word };

/// The first nine tenths of the tokens train, and the rest validate.
class Corpus {
 public:
  Corpus(const std::string& name, const std::string& text, Unit unit) : unit_(unit) {
    constexpr std::size_t least = 10 * stream_count + 1;  // leaves each validation stream one position
    if (text.empty()) throw std::runtime_error(name + " is empty");
    if (unit == Unit::byte) {
      number_bytes(text);
    } else if (text.find('\0') == std::string::npos) {
      number_words(words_of(text));
    } else {
      throw std::runtime_error(name + " has a zero byte, so it is UTF-16 or no text: --words needs it saved as UTF-8");
    }
    if (tokens_.size() < least) {
      throw std::runtime_error(name + " is too short: it has " + std::to_string(tokens_.size()) + " " + units() +
                               ", and training needs " + std::to_string(least));
    }
  }

  [[nodiscard]] const char* units() const { return unit_ == Unit::byte ? "bytes" : "words"; }
  [[nodiscard]] std::size_t vocabulary_size() const { return vocabulary_.size(); }
  [[nodiscard]] std::span<const Token> tokens() const { return tokens_; }
  [[nodiscard]] Streams training() const { return Streams(tokens().first(split(tokens_.size()))); }
  [[nodiscard]] Streams validation() const { return Streams(tokens().subspan(split(tokens_.size()))); }

  void append(Token token, std::string& text) const {
    const std::string& piece = vocabulary_[static_cast<std::size_t>(token)];
    const bool starts_line = text.empty() || text.back() == '\n';
    if (unit_ == Unit::word && !starts_line && (is_in_word(piece.front()) || piece == unknown_word)) text += ' ';
    text += piece;
  }

 private:
  static std::size_t split(std::size_t size) { return size * 9 / 10; }

  /// Each distinct byte is a token.
  void number_bytes(const std::string& text) {
    std::array<Token, 256> token_of{};
    for (std::size_t byte = 0; byte < token_of.size(); ++byte) {
      token_of[byte] = static_cast<Token>(vocabulary_.size());
      if (text.find(static_cast<char>(byte)) != std::string::npos) vocabulary_.emplace_back(1, static_cast<char>(byte));
    }
    tokens_.reserve(text.size());
    for (const char byte : text) tokens_.push_back(token_of[static_cast<unsigned char>(byte)]);
  }

  /// The commonest of the words that train are tokens, and all others are the unknown word. So is one that comes only
  /// once, or the model would never learn how often to expect a new word.
  void number_words(const std::vector<std::string>& words) {
    constexpr std::size_t most_words = 10'000;
    std::map<std::string, std::size_t> counts;
    for (std::size_t i = 0; i < split(words.size()); ++i) ++counts[words[i]];
    for (const auto& [word, count] : counts) {
      if (count > 1 && word != unknown_word) vocabulary_.push_back(word);
    }
    const auto is_commoner = [&](const std::string& a, const std::string& b) {
      return counts[a] != counts[b] ? counts[a] > counts[b] : a < b;
    };
    std::sort(vocabulary_.begin(), vocabulary_.end(), is_commoner);
    vocabulary_.insert(vocabulary_.begin(), std::string(unknown_word));
    vocabulary_.resize(std::min(vocabulary_.size(), most_words));

    std::map<std::string, Token> token_of;  // 0 for a word that it lacks
    for (std::size_t token = 0; token < vocabulary_.size(); ++token)
      token_of[vocabulary_[token]] = static_cast<Token>(token);
    for (const std::string& word : words) tokens_.push_back(token_of[word]);
  }

  Unit unit_;
  std::vector<std::string> vocabulary_;
  std::vector<Token> tokens_;
};

/// The docs and C++ sources of the checkout that this program was built from, or of a copy of its examples.
inline std::string project_text(const std::filesystem::path& examples) {
  namespace fs = std::filesystem;
  constexpr std::size_t most_bytes = 400'000;  // keeps a first run well under a minute
  constexpr std::array kinds{".md", ".hpp", ".inl", ".cpp"};
  const fs::path root = examples.parent_path(), library = root / "include/trainkern";
  std::vector<fs::path> folders{examples}, paths;
  if (fs::is_directory(library)) folders.insert(folders.end(), {library, root / "docs"});
  for (const fs::path& folder : folders) {
    if (!fs::is_directory(folder)) continue;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
      const bool wanted = std::find(kinds.begin(), kinds.end(), entry.path().extension()) != kinds.end();
      if (wanted && entry.is_regular_file()) paths.push_back(entry.path());
    }
  }
  if (paths.empty())
    throw std::runtime_error("the project's source is no longer in " + root.string() + "; give --text FILE");

  // Sorting by name mixes the folders, so that the last tenth is like the rest.
  std::sort(paths.begin(), paths.end(), [](const fs::path& a, const fs::path& b) {
    return a.filename() != b.filename() ? a.filename() < b.filename() : a < b;
  });
  std::string text;
  for (const fs::path& path : paths) text += example::read_file(path.string());
  return text.substr(0, most_bytes);
}

}  // namespace language_model
