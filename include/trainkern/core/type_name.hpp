#pragma once

#if __has_include(<cxxabi.h>)
#include <cxxabi.h>
#endif

#include <cstdlib>
#include <memory>
#include <string>
#include <typeinfo>

namespace trainkern::detail {

/// The name of a type as a program spells it, for a message.
inline std::string type_name(const std::type_info& type) {
#if __has_include(<cxxabi.h>)
  const auto release = [](char* text) { std::free(text); };
  const std::unique_ptr<char, decltype(release)> name(abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr));
  if (name) return name.get();
#endif
  return type.name();
}

}  // namespace trainkern::detail
