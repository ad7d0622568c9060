#include "common/flags.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "common/decimal.hpp"

namespace example {

struct Flags::Parser : CLI::App {
  using App::App;
};

Flags::Flags(const std::string& description) : parser_(std::make_unique<Parser>(description)) {}

Flags::~Flags() = default;

void Flags::add_switch(const std::string& name, bool& is_on, const std::string& help) {
  parser_->add_flag(name, is_on, help);
}

void Flags::add_text(const std::string& name, std::string& text, const std::string& help, const TextFlag& options) {
  // CLI11 would take the next flag for a value that was left out.
  const auto is_a_value = [](const std::string& value) {
    return std::string(value.empty() || value.starts_with("--") ? "needs a value" : "");
  };
  CLI::Option* const flag = parser_->add_option(name, text, help);
  flag->take_last()->check(is_a_value)->type_name(options.shown_as);
  if (options.check) flag->check(options.check);
  if (!options.needs.empty()) flag->needs(options.needs);
}

void Flags::add_file(const std::string& name, std::string& path, const std::string& help) {
  add_text(name, path, help, {.shown_as = "FILE"});
}

void Flags::add_ids(const std::string& name, std::vector<std::string>& ids, const std::string& help) {
  parser_->add_option(name, ids, help)->delimiter(',')->type_name("ID");
}

void Flags::add_rate(const std::string& name, double& rate, const std::string& help) {
  const auto set = [=, &rate](const std::string& text) {
    rate = parse_decimal<double>(text).value_or(-1);
    if (rate >= 0 && rate < 1) return;
    throw std::runtime_error(name + " is '" + text + "', but must be a number from 0 to below 1");
  };
  add_value(name, "RATE", set, help);
}

void Flags::add_value(const std::string& name, const std::string& shown_as,
                      const std::function<void(const std::string&)>& set, const std::string& help) {
  parser_->add_option_function<std::string>(name, set, help)->take_last()->type_name(shown_as);
}

bool Flags::parse(int argc, char** argv) {
  try {
    parser_->parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    std::fputs(parser_->help().c_str(), stdout);
    return false;
  } catch (const CLI::ExtrasError&) {
    throw std::runtime_error("unknown flag '" + parser_->remaining().at(0) + "'; --help lists the flags");
  }
  return true;
}

bool Flags::given(const std::string& name) const { return parser_->count(name) > 0; }

}  // namespace example
