#pragma once

#include <iconv.h>

#include <algorithm>
#include <array>
#include <istream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace recommender {

inline constexpr std::size_t most_line_bytes = 1 << 20;
inline constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

[[noreturn]] inline void fail_at(std::size_t line, const std::string& cause) {
  throw std::runtime_error("line " + std::to_string(line) + ": " + cause);
}

inline std::size_t lines_in(std::string_view text) {
  return static_cast<std::size_t>(std::count(text.begin(), text.end(), '\n'));
}

/// Text with zero bytes is in the wide encoding that makes it start with a byte order mark, or mostly ASCII.
inline std::string from_wide_text(std::string bytes) {
  for (const char* encoding : {"UTF-32LE", "UTF-32BE", "UTF-16LE", "UTF-16BE"}) {
    std::string text(2 * bytes.size(), '\0');
    char *from = bytes.data(), *to = text.data();
    std::size_t unread = bytes.size(), unused = text.size();
    iconv_t converter = iconv_open("UTF-8", encoding);
    iconv(converter, &from, &unread, &to, &unused);
    iconv_close(converter);
    text.resize(text.size() - unused);
    const auto ascii = std::count_if(text.begin(), text.end(), [](unsigned char byte) { return byte < 0x80; });
    if (unread == 0 && (text.starts_with(byte_order_mark) || 4 * ascii > std::ssize(text))) return text;
  }
  return bytes;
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

/// All of a stream as UTF-8, or in its own encoding if that extends ASCII, with \n for every line end. It stops at a
/// line that is too long as soon as it meets one.
inline std::string read_text(std::istream& stream) {
  std::string text;
  std::array<char, 1 << 16> piece{};
  for (std::size_t line_start = 0; stream.read(piece.data(), piece.size()).gcount() > 0;) {
    for (const char byte : std::string_view(piece.data(), static_cast<std::size_t>(stream.gcount()))) {
      text += byte;
      if (byte == '\n' || byte == '\r') line_start = text.size();
      if (text.size() - line_start <= most_line_bytes) continue;
      fail_at(1 + lines_in(text), "it is longer than the limit of " + std::to_string(most_line_bytes) + " bytes");
    }
  }
  if (stream.bad()) throw std::runtime_error("it cannot be read as a file");
  if (text.starts_with("PK\3\4") || text.starts_with("\xD0\xCF\x11\xE0") || text.starts_with("\x1F\x8B"))
    throw std::runtime_error("this is a workbook or an archive: save it as CSV, or unpack it");
  if (text.find('\0') != std::string::npos) text = from_wide_text(text);

  replace_all(text, byte_order_mark, "");  // files that were joined have one at each seam
  // Python on Windows writes the first of these unless told otherwise.
  for (const char* line_end : {"\r\r\n", "\r\n", "\r"}) replace_all(text, line_end, "\n");
  if (text.ends_with('\x1A')) text.pop_back();  // DOS ends a file with Ctrl-Z
  if (const std::size_t zero = text.find('\0'); zero != std::string::npos)
    fail_at(1 + lines_in(text.substr(0, zero)),
            "there is a zero byte, so this is no text file, or UTF-16 that is cut or damaged");
  return text;
}

}  // namespace recommender
