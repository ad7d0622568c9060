#pragma once

// The examples' command lines. CLI11 parses them in flags.cpp, so that it is compiled once.

#include <algorithm>
#include <charconv>
#include <concepts>
#include <cstdio>
#include <exception>
#include <functional>
#include <limits>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace example {

struct TextFlag {
  /// What stands for the value in the help.
  std::string shown_as = "TEXT";
  /// An earlier flag that must be given with this one.
  std::string needs = {};
  /// Says what is wrong with a value, or nothing.
  std::function<std::string(const std::string&)> check = {};
};

/// Each flag writes to a variable that holds its default.
class Flags {
 public:
  explicit Flags(const std::string& description);
  ~Flags();

  void add_switch(const std::string& name, bool& is_on, const std::string& help);
  void add_text(const std::string& name, std::string& text, const std::string& help, const TextFlag& options = {});
  void add_file(const std::string& name, std::string& path, const std::string& help);
  /// Commas part the ids.
  void add_ids(const std::string& name, std::vector<std::string>& ids, const std::string& help);
  void add_rate(const std::string& name, double& rate, const std::string& help);

  /// Numbers are decimal, where CLI11 would read 010 as eight, and -1 as a huge seed.
  template <std::integral T>
  void add_number(const std::string& name, T& number, const std::string& help, std::type_identity_t<T> least,
                  std::type_identity_t<T> most = std::numeric_limits<T>::max()) {
    const auto set = [=, &number](const std::string& text) {
      const char* const last = text.data() + text.size();
      const auto [end, error] = std::from_chars(text.data(), last, number);
      if (error == std::errc() && end == last && number >= least && number <= most) return;
      throw std::runtime_error(name + " is '" + text + "', but must be a whole number from " + std::to_string(least) +
                               " to " + std::to_string(most));
    };
    // A default outside the range stands for "not given".
    const std::string by_default = number < least ? "" : " (default " + std::to_string(number) + ")";
    add_value(name, "N", set, help + by_default);
  }

  /// False if --help was asked for, and has been printed. Throws on a bad flag.
  bool parse(int argc, char** argv);

  [[nodiscard]] bool given(const std::string& name) const;

 private:
  struct Parser;

  void add_value(const std::string& name, const std::string& shown_as,
                 const std::function<void(const std::string&)>& set, const std::string& help);

  std::unique_ptr<Parser> parser_;
};

/// Calls body(), and turns an exception into one line on stderr and the exit status 1.
template <class Body>
int report_errors(const char* program, Body body) {
  try {
    body();
    return 0;
  } catch (const std::exception& error) {
    std::string line = error.what();
    const auto is_control = [](unsigned char byte) { return byte < ' '; };
    std::replace_if(line.begin(), line.end(), is_control, ' ');
    std::fflush(stdout);
    std::fprintf(stderr, "%s: %s\n", program, line.c_str());
    return 1;
  }
}

}  // namespace example
