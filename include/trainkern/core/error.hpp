#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "trainkern/core/compiler.hpp"

namespace trainkern {

/// What every function of the library throws for bad input, before it has changed anything.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// What a step, or clipping, throws for a gradient that is NaN or too large. Catch it to skip the batch.
class NonFiniteGradient : public Error {
 public:
  using Error::Error;
};

namespace detail {

/// What a message starts with: a function, such as "matmul", or a class and its member, such as "Lstm::forward".
struct FunctionName {
  FunctionName() = default;
  FunctionName(const char* name) : owner(name) {}
  FunctionName(const std::string& name) : owner(name) {}
  FunctionName(std::string_view name, const char* its_member = "") : owner(name), member(its_member) {}

  std::string_view owner;
  const char* member = "";
};

/// A word or a number of a message. It is formatted out of line, so that a check adds little code to its caller.
class MessagePart {
 public:
  MessagePart(std::string_view text) : text_(text) {}
  MessagePart(const char* text) : text_(text) {}
  MessagePart(const std::string& text) : text_(text) {}
  template <std::signed_integral T>
  MessagePart(T number) : kind_(Kind::integer), integer_(number) {}
  template <std::unsigned_integral T>
  MessagePart(T number) : kind_(Kind::natural), natural_(number) {}
  template <std::floating_point T>
  MessagePart(T number) : kind_(Kind::real), real_(static_cast<double>(number)) {}

  void append_to(std::string& message) const {
    std::array<char, 32> digits{};
    char* const first = digits.data();
    char* const last = first + digits.size();
    switch (kind_) {
      case Kind::text:
        message += text_;
        break;
      case Kind::integer:
        message.append(first, std::to_chars(first, last, integer_).ptr);
        break;
      case Kind::natural:
        message.append(first, std::to_chars(first, last, natural_).ptr);
        break;
      case Kind::real:
        message.append(first, std::to_chars(first, last, real_).ptr);
        break;
    }
  }

 private:
  enum class Kind { text, integer, natural, real };
  Kind kind_ = Kind::text;
  std::string_view text_;
  long long integer_ = 0;
  unsigned long long natural_ = 0;
  double real_ = 0;
};

TRAINKERN_DETAIL_COLD inline std::string message_of(const FunctionName& function,
                                                    std::initializer_list<MessagePart> parts) {
  std::string message(function.owner);
  if (*function.member != '\0') message.append("::").append(function.member);
  message += ": ";
  for (const MessagePart& part : parts) part.append_to(message);
  return message;
}

[[noreturn]] TRAINKERN_DETAIL_COLD inline void throw_error(const FunctionName& function,
                                                           std::initializer_list<MessagePart> parts) {
  throw Error(message_of(function, parts));
}

/// Messages that differ only in their words share one copy of this.
template <class Name, class... Parts>
[[noreturn]] TRAINKERN_DETAIL_COLD void throw_parts(Name function, Parts... parts) {
  throw_error(function, {MessagePart(parts)...});
}

template <class Part>
using PlainPart = std::conditional_t<std::is_class_v<Part>, std::string_view, std::decay_t<const Part>>;

/// Throws Error("function: parts...").
template <class... Parts>
[[noreturn]] void fail(const FunctionName& function, const Parts&... parts) {
  throw_parts<const FunctionName&, PlainPart<Parts>...>(function, parts...);
}

/// The same in less code at the caller, which keeps the constructors of views small enough to inline.
template <class... Parts>
[[noreturn]] void fail(const char* function, const Parts&... parts) {
  throw_parts<const char*, PlainPart<Parts>...>(function, parts...);
}

}  // namespace detail
}  // namespace trainkern
