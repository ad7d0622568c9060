#pragma once

// A text file, a line at a time.

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <istream>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace example {

inline constexpr std::size_t most_line_bytes = 1 << 20;
inline constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

[[noreturn]] inline void fail_at(std::size_t line, const std::string& cause) {
  throw std::runtime_error("line " + std::to_string(line) + ": " + cause);
}

inline void replace_all(std::string& text, std::string_view part, std::string_view replacement) {
  std::string result;
  std::size_t done = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, done)) {
    result.append(text, done, at - done).append(replacement);
    done = at + part.size();
  }
  if (done > 0) text = std::move(result.append(text, done));
}

/// Turns pieces of UTF-16 or UTF-32 into UTF-8.
class WideDecoder {
 public:
  explicit WideDecoder(const char* encoding) : converter_(open_converter(encoding)) {}

  /// Nothing if the text is not in this encoding. A character may be split between two pieces.
  std::optional<std::string> decode(std::string_view piece, bool is_last) {
    unread_ += piece;
    std::string text(2 * unread_.size(), '\0');
    char *from = unread_.data(), *to = text.data();
    std::size_t unread = unread_.size(), unused = text.size();
    iconv(converter_.get(), &from, &unread, &to, &unused);
    if (unread > 0 && (errno != EINVAL || is_last)) return {};
    unread_.erase(0, unread_.size() - unread);
    text.resize(text.size() - unused);
    return text;
  }

 private:
  struct Close {
    void operator()(iconv_t converter) const { iconv_close(converter); }
  };

  static iconv_t open_converter(const char* encoding) {
    iconv_t converter = iconv_open("UTF-8", encoding);
    if (reinterpret_cast<std::intptr_t>(converter) == -1)
      throw std::runtime_error(std::string("this system's iconv cannot read ") + encoding + ": save it as UTF-8");
    return converter;
  }

  std::unique_ptr<std::remove_pointer_t<iconv_t>, Close> converter_;
  std::string unread_;
};

/// The lines of a stream in UTF-8, or in its own encoding if that extends ASCII. Memory does not grow with the stream.
class Lines {
 public:
  explicit Lines(std::istream& stream) : stream_(stream) {}

  /// The next line without its end, which is valid until the next call. Nothing after the last.
  std::optional<std::string_view> next() {
    while (given_ == whole_lines_.size()) {
      if (has_ended_) return {};
      read_piece();
    }
    const std::size_t end = whole_lines_.find('\n', given_);
    const std::string_view line = std::string_view(whole_lines_).substr(given_, end - given_);
    given_ = end + 1;
    ++number_;
    if (line.size() > most_line_bytes) fail_at(number_, too_long());
    if (line.find('\0') != std::string_view::npos) fail_at(number_, not_text);
    return line;
  }

  /// Of the line that next() gave last, from 1.
  [[nodiscard]] std::size_t number() const { return number_; }

 private:
  static constexpr std::size_t piece_bytes = 1 << 16;
  static constexpr const char* not_text =
      "there is a zero byte, so this is no text file, or UTF-16 that is cut or damaged";

  static std::string too_long() {
    return "it is longer than the limit of " + std::to_string(most_line_bytes) + " bytes";
  }

  void read_piece() {
    if (unfinished_.size() > most_line_bytes + 2) fail_at(number_ + 1, too_long());
    std::string piece(piece_bytes, '\0');
    piece.resize(static_cast<std::size_t>(stream_.read(piece.data(), piece_bytes).gcount()));
    if (stream_.bad()) throw std::runtime_error("it cannot be read as a file");
    has_ended_ = piece.size() < piece_bytes;
    if (!std::exchange(has_begun_, true)) find_encoding(piece);
    if (decoder_) {
      std::optional<std::string> text = decoder_->decode(piece, has_ended_);
      if (!text) fail_at(number_ + 1, "here or below, this UTF-16 or UTF-32 is cut or damaged");
      piece = std::move(*text);
    }
    unfinished_ += piece;
    take_whole_lines();
  }

  /// Text with zero bytes is in the wide encoding that makes it start with a byte order mark, or mostly ASCII.
  void find_encoding(std::string_view start) {
    if (start.starts_with("PK\3\4") || start.starts_with("\xD0\xCF\x11\xE0") || start.starts_with("\x1F\x8B"))
      throw std::runtime_error("this is a workbook or an archive: save it as CSV, or unpack it");
    if (start.find('\0') == std::string_view::npos) return;
    for (const char* encoding : {"UTF-32LE", "UTF-32BE", "UTF-16LE", "UTF-16BE"}) {
      const std::string text = WideDecoder(encoding).decode(start, has_ended_).value_or("");
      const auto ascii = std::count_if(text.begin(), text.end(), [](unsigned char byte) { return byte < 0x80; });
      if (!text.starts_with(byte_order_mark) && 4 * ascii <= std::ssize(text)) continue;
      decoder_.emplace(encoding);
      return;
    }
  }

  void take_whole_lines() {
    if (has_ended_ && unfinished_.ends_with('\x1A')) unfinished_.pop_back();  // DOS ends a file with Ctrl-Z
    if (has_ended_ && !unfinished_.empty() && !unfinished_.ends_with('\n')) unfinished_ += '\n';

    // One of the last two bytes may be a \r whose \n is still to come.
    std::size_t end = unfinished_.rfind('\n');
    if (end == std::string::npos && unfinished_.size() > 2) end = unfinished_.rfind('\r', unfinished_.size() - 3);
    const std::size_t bytes = end == std::string::npos ? 0 : end + 1;
    whole_lines_.assign(unfinished_, 0, bytes);
    unfinished_.erase(0, bytes);
    given_ = 0;

    replace_all(whole_lines_, byte_order_mark, "");  // files that were joined have one at each seam
    // Python on Windows writes the first of these unless told otherwise.
    for (const char* line_end : {"\r\r\n", "\r\n", "\r"}) replace_all(whole_lines_, line_end, "\n");
  }

  std::istream& stream_;
  std::optional<WideDecoder> decoder_;
  std::string whole_lines_;  // each ends with \n
  std::string unfinished_;   // what has been read after them
  std::size_t given_ = 0;    // bytes of whole_lines_
  std::size_t number_ = 0;
  bool has_begun_ = false, has_ended_ = false;
};

/// All of a stream's lines, each with \n.
inline std::string read_text(std::istream& stream) {
  std::string text;
  for (Lines lines(stream); const std::optional<std::string_view> line = lines.next();) text.append(*line) += '\n';
  return text;
}

}  // namespace example
