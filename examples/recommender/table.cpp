#include "table.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <utility>

namespace recommender {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view utf8_mark = "\xEF\xBB\xBF";

struct WideEncoding {
  std::string_view mark;
  std::size_t width;
  bool big_endian;

  [[nodiscard]] std::uint32_t unit_at(std::string_view bytes, std::size_t at) const {
    std::uint32_t unit = 0;
    for (std::size_t i = 0; i < width; ++i)
      unit = unit << 8 | static_cast<unsigned char>(bytes[at + (big_endian ? i : width - 1 - i)]);
    return unit;
  }

  /// Without a mark, the zero bytes of ASCII characters show the encoding.
  [[nodiscard]] bool is_mostly_ascii(std::string_view bytes) const {
    const std::size_t units = std::min<std::size_t>(bytes.size() / width, 1024);
    std::size_t ascii = 0;
    for (std::size_t i = 0; i < units; ++i) {
      const std::uint32_t unit = unit_at(bytes, i * width);
      if (unit > 0 && unit < 0x80) ++ascii;
    }
    return 2 * ascii > units;
  }
};

// UTF-32 comes first, since its little-endian mark starts with UTF-16's.
constexpr std::array<WideEncoding, 4> wide_encodings{
    {{"\xFF\xFE\0\0"sv, 4, false}, {"\0\0\xFE\xFF"sv, 4, true}, {"\xFF\xFE", 2, false}, {"\xFE\xFF", 2, true}}};

void append_utf8(std::string& text, std::uint32_t code) {
  constexpr std::array<std::uint32_t, 4> limits{0x80, 0x800, 0x10000, 0xFFFFFFFF}, leads{0, 0xC0, 0xE0, 0xF0};
  std::size_t trail = 0;
  while (trail < 3 && code >= limits[trail]) ++trail;
  text += static_cast<char>(leads[trail] | code >> (6 * trail));
  while (trail-- > 0) text += static_cast<char>(0x80 | (code >> (6 * trail) & 0x3F));
}

std::string to_utf8(std::string_view bytes, const WideEncoding& encoding) {
  const std::size_t width = encoding.width;
  std::string text;
  std::size_t at = 0;
  for (; at + width <= bytes.size(); at += width) {
    std::uint32_t code = encoding.unit_at(bytes, at);
    const std::uint32_t next = at + 2 * width <= bytes.size() ? encoding.unit_at(bytes, at + width) : 0;
    if ((code & ~0x3FFU) == 0xD800 && (next & ~0x3FFU) == 0xDC00) {
      code = 0x10000 + ((code & 0x3FF) << 10 | (next & 0x3FF));
      at += width;
    }
    append_utf8(text, code);
  }
  if (at < bytes.size()) {
    fail_at(1 + static_cast<std::size_t>(std::count(text.begin(), text.end(), '\n')),
            "the UTF-" + std::to_string(8 * width) + " text ends in the middle of a character");
  }
  return text;
}

std::string without_wide_encoding(std::string bytes) {
  for (const WideEncoding& encoding : wide_encodings)
    if (bytes.starts_with(encoding.mark)) return to_utf8(bytes, encoding);
  for (const WideEncoding& encoding : wide_encodings)
    if (encoding.is_mostly_ascii(bytes)) return to_utf8(bytes, encoding);
  return bytes;
}

std::string_view trimmed(std::string_view text) {
  // The last two are the no-break and the zero-width space, which come along with text copied from web pages.
  constexpr std::array<std::string_view, 4> spaces{" ", "\t", "\xC2\xA0", "\xE2\x80\x8B"};
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : spaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

/// The bytes before the next separator or line end.
std::size_t plain_length(std::string_view text, std::string_view separator) {
  std::size_t length = 0;
  while (length < text.size() && text[length] != '\n' && !text.substr(length).starts_with(separator)) ++length;
  return length;
}

/// Reads a field in quotes, where "" stands for ". Nothing if the quotes are only a part of the field's text.
std::optional<std::string> read_quoted(Cursor& cursor, std::string_view separator, bool& open_quote) {
  const std::string_view text = cursor.rest;
  std::string field;
  std::size_t at = text.find('"');
  do {
    const std::size_t quote = text.find('"', at + 1);
    if (quote == std::string_view::npos) {
      open_quote = true;
      return std::nullopt;
    }
    field += text.substr(at + 1, quote - at);
    at = quote + 1;
  } while (text.substr(at).starts_with('"'));
  field.pop_back();

  const std::size_t tail = plain_length(text.substr(at), separator);
  if (!trimmed(text.substr(at, tail)).empty()) {
    open_quote = open_quote || field.find('\n') != std::string::npos;
    return std::nullopt;
  }
  cursor.advance(at + tail);
  return std::string(trimmed(field));
}

std::string read_field(Cursor& cursor, std::string_view separator, bool& open_quote) {
  const std::size_t length = plain_length(cursor.rest, separator);
  const std::string_view plain = trimmed(cursor.rest.substr(0, length));
  if (plain.starts_with('"')) {
    if (auto field = read_quoted(cursor, separator, open_quote)) return std::move(*field);
  }
  cursor.advance(length);
  return std::string(plain);
}

}  // namespace

void fail_at(std::size_t line, const std::string& cause) {
  throw std::runtime_error("line " + std::to_string(line) + ": " + cause);
}

std::string shown(const std::string& field) {
  const std::string start = field.substr(0, std::min<std::size_t>(field.find('\n'), 40));
  return "'" + start + (start.size() < field.size() ? "...'" : "'");
}

std::string decode_text(std::string bytes) {
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("\xD0\xCF\x11\xE0") || bytes.starts_with("\x1F\x8B"))
    throw std::runtime_error("this is a workbook or an archive: save it as CSV, or unpack it");
  const std::string source = without_wide_encoding(std::move(bytes));

  std::string text;
  text.reserve(source.size());
  std::size_t line = 1;
  for (std::string_view rest = source; !rest.empty() && rest != "\x1A";) {  // DOS ends a file with Ctrl-Z
    std::size_t length = 1;
    if (rest.starts_with(utf8_mark)) {  // files that were joined have one at each seam
      length = utf8_mark.size();
    } else if (rest.front() == '\r' || rest.front() == '\n') {
      // Python on Windows writes \r\r\n unless told otherwise.
      for (const std::string_view ending : {"\r\n"sv, "\r\r\n"sv})
        if (rest.starts_with(ending)) length = ending.size();
      text += '\n';
      ++line;
    } else if (rest.front() == '\0') {
      fail_at(line, "there is a zero byte, so this is no text file");
    } else {
      text += rest.front();
    }
    rest.remove_prefix(length);
  }
  return text;
}

void Cursor::advance(std::size_t bytes) {
  const std::string_view passed = rest.substr(0, bytes);
  line += static_cast<std::size_t>(std::count(passed.begin(), passed.end(), '\n'));
  rest.remove_prefix(passed.size());
}

void Cursor::skip_line() { advance(std::min(rest.find('\n'), rest.size()) + 1); }

std::size_t Row::filled() const {
  std::size_t count = fields.size();
  while (count > 0 && fields[count - 1].empty()) --count;
  return count;
}

Row read_row(Cursor& cursor, std::string_view separator) {
  Row row;
  row.line = cursor.line;
  row.fields.push_back(read_field(cursor, separator, row.open_quote));
  while (cursor.rest.starts_with(separator)) {
    cursor.advance(separator.size());
    row.fields.push_back(read_field(cursor, separator, row.open_quote));
  }
  cursor.skip_line();
  return row;
}

}  // namespace recommender
