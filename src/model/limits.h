#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "model/operation.h"

// The rules for what users send, the same in every API. A violation throws an error that names the field.
namespace paddock::model {

bool is_variable_name(std::string_view name);

void validate(const SandboxRequest& request);
void validate(const Command& command);
void validate(const Order& order);
void validate_label(const std::optional<std::string>& label);
void validate_metadata(const Metadata& metadata);

// Fills in the defaults, and checks the result against the operator's `largest`.
Size resolve_size(const Resources& resources, const Size& largest);

// "30s", "1.5m", "2h" or "1d", rounded up to a millisecond.
std::optional<std::chrono::milliseconds> parse_duration(std::string_view text);

struct TemplateRef {
  std::string name;
  std::string tag;     // "latest" if none is given, and empty with a digest.
  std::string digest;  // With its algorithm; may be a prefix.
};

std::optional<TemplateRef> parse_template_ref(std::string_view text);

}  // namespace paddock::model
