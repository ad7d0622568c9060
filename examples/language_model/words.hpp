#pragma once

// Cuts a text into words.

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace language_model {

constexpr std::string_view unknown_word = "<unk>", no_break_space = "\xC2\xA0";

/// What is not ASCII counts as a letter, so any encoding that extends ASCII will do.
inline bool is_in_word(char c) {
  const auto byte = static_cast<unsigned char>(c);
  return byte >= 0x80 || std::isalnum(byte) != 0 || c == '\'';
}

/// The length of the word, mark or line end that text starts with.
inline std::size_t first_word_size(std::string_view text) {
  for (const std::string_view whole : {unknown_word, no_break_space, std::string_view("\r\n")}) {
    if (text.starts_with(whole)) return whole.size();
  }
  const std::string_view letters(text.begin(), std::find_if_not(text.begin(), text.end(), is_in_word));
  return std::max<std::size_t>(1, std::min(letters.size(), letters.find(no_break_space)));
}

/// Words in lower case. Each mark of punctuation is one too, and so is a line's end, as "\n".
inline std::vector<std::string> words_of(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  std::vector<std::string> words;
  while (!text.empty()) {
    std::string word(text.substr(0, first_word_size(text)));
    text.remove_prefix(word.size());
    if (word.front() == '\r') word = '\n';
    if (word == " " || word == "\t" || word == no_break_space) continue;
    for (char& c : word) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    words.push_back(std::move(word));
  }
  return words;
}

}  // namespace language_model
