#pragma once

// The examples' command lines, on CLI11. Each flag writes to a variable that holds its default.

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <charconv>
#include <concepts>
#include <cstdio>
#include <exception>
#include <limits>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "common/decimal.hpp"

namespace example {

/// CLI11 would take the next flag for a value that was left out.
inline CLI::Option* add_text(CLI::App& flags, const std::string& name, std::string& text, const std::string& help) {
  const auto is_a_value = [](const std::string& value) {
    return std::string(value.empty() || value.starts_with("--") ? "needs a value" : "");
  };
  return flags.add_option(name, text, help)->take_last()->check(is_a_value);
}

inline void add_file(CLI::App& flags, const std::string& name, std::string& path, const std::string& help) {
  add_text(flags, name, path, help)->type_name("FILE");
}

/// Numbers are decimal, where CLI11 would read 010 as eight, and -1 as a huge seed.
template <std::integral T>
void add_number(CLI::App& flags, const std::string& name, T& number, const std::string& help,
                std::type_identity_t<T> least, std::type_identity_t<T> most = std::numeric_limits<T>::max()) {
  const auto set = [=, &number](const std::string& text) {
    const char* const last = text.data() + text.size();
    const auto [end, error] = std::from_chars(text.data(), last, number);
    if (error == std::errc() && end == last && number >= least && number <= most) return;
    throw CLI::ValidationError(name + " is '" + text + "', but must be a whole number from " + std::to_string(least) +
                               " to " + std::to_string(most));
  };
  // A default outside the range stands for "not given".
  const std::string by_default = number < least ? "" : " (default " + std::to_string(number) + ")";
  flags.add_option_function<std::string>(name, set, help + by_default)->take_last()->type_name("N");
}

inline void add_rate(CLI::App& flags, const std::string& name, double& rate, const std::string& help) {
  const auto set = [=, &rate](const std::string& text) {
    rate = parse_decimal<double>(text).value_or(-1);
    if (rate >= 0 && rate < 1) return;
    throw CLI::ValidationError(name + " is '" + text + "', but must be a number from 0 to below 1");
  };
  flags.add_option_function<std::string>(name, set, help)->take_last()->type_name("RATE");
}

/// False if --help was asked for, and has been printed. Throws on a bad flag.
inline bool parse(CLI::App& flags, int argc, char** argv) {
  try {
    flags.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    std::fputs(flags.help().c_str(), stdout);
    return false;
  } catch (const CLI::ExtrasError&) {
    throw std::runtime_error("unknown flag '" + flags.remaining().at(0) + "'; --help lists the flags");
  }
  return true;
}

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
