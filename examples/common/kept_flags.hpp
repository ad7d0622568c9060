#pragma once

#include <functional>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>

#include "common/flags.hpp"

namespace example {

/// The flags that shape a run. A checkpoint's metadata holds them, and a resumed run takes them from there.
class KeptFlags {
 public:
  using Metadata = std::map<std::string, std::string>;

  /// The value is a number, a word or a switch.
  template <class T>
  void keep(const std::string& flag, T& value) {
    const auto text = [&value] {
      std::ostringstream stream;
      stream.precision(15);
      stream << std::boolalpha << value;
      return stream.str();
    };
    const auto set = [&value](const std::string& saved) { std::istringstream(saved) >> std::boolalpha >> value; };
    kept_[flag] = {.by_default = text(), .text = text, .set = set};
  }

  /// Refuses a flag that was given with another value than the checkpoint at `path` has.
  void restore(const Flags& flags, const std::string& path, const Metadata& saved) const {
    for (const auto& [flag, kept] : kept_) {
      const std::string value = saved.contains(key_of(flag)) ? saved.at(key_of(flag)) : kept.by_default;
      if (flags.given(flag) && value != kept.text())
        throw std::runtime_error(path + " was trained with " + (value == "false" ? "no " + flag : flag + " " + value));
      kept.set(value);
    }
  }

  void write_to(Metadata& metadata) const {
    for (const auto& [flag, kept] : kept_) metadata[key_of(flag)] = kept.text();
  }

 private:
  struct Kept {
    std::string by_default;
    std::function<std::string()> text;
    std::function<void(const std::string&)> set;
  };

  static std::string key_of(const std::string& flag) { return flag.substr(2); }

  std::map<std::string, Kept> kept_;
};

}  // namespace example
