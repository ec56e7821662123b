#pragma once

#include "model/idle.h"

// SPACE's `auto_lifecycle`, and its short form.
namespace paddock::api::native {

model::IdlePolicy parse_auto_lifecycle(const json::value& document);
// From a request's `auto_lifecycle`, or its `idle_timeout` and `idle_action`. Empty if it has none of them.
std::optional<model::IdlePolicy> parse_idle_fields(const json::value& request);
json::object view(const model::IdlePolicy& policy);

std::string_view action_name(model::IdleAction action);

// In milliseconds. They throw about `field`.
std::int64_t parse_duration_field(const std::string& text, const char* field);
std::int64_t parse_whole_seconds(const std::string& text, const char* field);
// "90s", "0.5s".
std::string duration_text(std::int64_t milliseconds);

}  // namespace paddock::api::native
