#pragma once

#include <algorithm>
#include <charconv>
#include <concepts>
#include <cstdio>
#include <functional>
#include <limits>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace example {

/// A command line of `--name value` or `--name=value`. Each flag writes to a variable that holds its default.
class Flags {
 public:
  explicit Flags(std::string summary) : summary_(std::move(summary)) {}

  void add_file(const std::string& name, std::string& path, const std::string& help) {
    flags_.push_back({name, "FILE", help, [&path](const std::string& text) { path = text; }});
  }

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
    flags_.push_back({name, "N", help + by_default, set});
  }

  /// False if --help was asked for, and has been printed. Throws on a bad flag.
  bool parse(int argc, char** argv) {
    for (int i = 1; i < argc; ++i) {
      const std::string word = argv[i];
      if (word == "--help" || word == "-h") {
        print_help(argv[0]);
        return false;
      }
      const std::size_t equals = word.find('=');
      Flag& flag = find(word.substr(0, equals));
      std::string value;
      if (equals != std::string::npos) {
        value = word.substr(equals + 1);
      } else if (i + 1 < argc && !std::string(argv[i + 1]).starts_with("--")) {
        value = argv[++i];
      }
      if (value.empty()) throw std::runtime_error(flag.name + " needs a value: " + flag.usage());
      flag.set(value);
      flag.given = true;
    }
    return true;
  }

  [[nodiscard]] bool given(const std::string& name) { return find(name).given; }

 private:
  struct Flag {
    std::string name, placeholder, help;
    std::function<void(const std::string&)> set;
    bool given = false;

    [[nodiscard]] std::string usage() const { return name + " " + placeholder; }
  };

  Flag& find(const std::string& name) {
    const auto flag = std::find_if(flags_.begin(), flags_.end(), [&](const Flag& f) { return f.name == name; });
    if (flag == flags_.end()) throw std::runtime_error("unknown flag '" + name + "'; --help lists the flags");
    return *flag;
  }

  void print_help(const char* program) const {
    std::printf("Usage: %s [FLAGS]\n%s\n\n", program, summary_.c_str());
    for (const Flag& flag : flags_) std::printf("  %-16s %s\n", flag.usage().c_str(), flag.help.c_str());
    std::printf("  %-16s %s\n", "--help", "show this text");
  }

  std::string summary_;
  std::vector<Flag> flags_;
};

/// Calls body(), and turns an exception into one line on stderr and the exit status 1.
template <class Body>
int report_errors(const char* program, Body body) {
  try {
    body();
    return 0;
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::fprintf(stderr, "%s: %s\n", program, error.what());
    return 1;
  }
}

}  // namespace example
