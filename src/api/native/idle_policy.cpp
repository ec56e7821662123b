#include "api/native/idle_policy.h"

#include "model/limits.h"

namespace paddock::api::native {
namespace {

using model::IdleAction;
using model::IdleClock;

enum class WakeTrigger : std::uint8_t { access, command };
BOOST_DESCRIBE_ENUM(WakeTrigger, access, command)

struct AutoLifecycleBody {
  struct Wake {
    std::vector<WakeTrigger> on;
  };
  struct ConditionSet {
    std::string kind;
    std::optional<std::string> activity_source;
    std::optional<std::string> max_guest_idle_extension;
  };
  struct Stage {
    std::string condition_set;
    std::string at;
    std::string action;
  };

  Wake wake;
  std::map<std::string, ConditionSet> condition_sets;
  std::vector<Stage> stages;
};
BOOST_DESCRIBE_STRUCT(AutoLifecycleBody::Wake, (), (on))
BOOST_DESCRIBE_STRUCT(AutoLifecycleBody::ConditionSet, (), (kind, activity_source, max_guest_idle_extension))
BOOST_DESCRIBE_STRUCT(AutoLifecycleBody::Stage, (), (condition_set, at, action))
BOOST_DESCRIBE_STRUCT(AutoLifecycleBody, (), (wake, condition_sets, stages))

struct IdleFields {
  json::value auto_lifecycle;
  std::optional<std::string> idle_timeout;
  std::optional<std::string> idle_action;
};
BOOST_DESCRIBE_STRUCT(IdleFields, (), (auto_lifecycle, idle_timeout, idle_action))

[[noreturn]] void refuse_field(const char* field, std::string_view rule) {
  throw Error(ErrorKind::invalid, "`{}` {}", field, rule).with("field", field);
}

IdleAction parse_action(const std::string& name, const char* field) {
  using enum IdleAction;
  for (const IdleAction action : {none, pause, suspend, stop, remove}) {
    if (action_name(action) == name) return action;
  }
  sys::throw_wrong_shape(field, R"("none", "pause", "suspend", "stop" or "delete")");
}

// Each name stands for one shape.
AutoLifecycleBody::ConditionSet condition_set_of(IdleClock clock) {
  if (clock == IdleClock::guest_activity) return {.kind = "guest_activity"};
  return {.kind = "inactivity", .activity_source = clock == IdleClock::access_idle ? "access" : "command"};
}

IdleClock parse_clock(const std::string& name) {
  IdleClock clock{};
  if (!boost::describe::enum_from_string(name.c_str(), clock))
    refuse_field("auto_lifecycle", "knows only the condition sets " + sys::names_of<IdleClock>());
  return clock;
}

}  // namespace

std::string_view action_name(IdleAction action) {
  return action == IdleAction::remove ? "delete" : sys::name_of(action);
}

std::int64_t parse_duration_field(const std::string& text, const char* field) {
  const auto duration = model::parse_duration(text);
  if (!duration) refuse_field(field, "must be a positive number and one of s, m, h, d, such as \"30s\"");
  return duration->count();
}

std::int64_t parse_whole_seconds(const std::string& text, const char* field) {
  const std::int64_t milliseconds = parse_duration_field(text, field);
  if (milliseconds % 1000 != 0 || milliseconds / 1000 > UINT32_MAX)
    refuse_field(field, "must be a whole number of seconds, of at most 4294967295");
  return milliseconds;
}

std::string duration_text(std::int64_t milliseconds) {
  return fmt::format("{}s", static_cast<double>(milliseconds) / 1000);
}

model::IdlePolicy parse_auto_lifecycle(const json::value& document) {
  AutoLifecycleBody body;
  sys::read_json(document, body, "auto_lifecycle");
  const auto wakes_on = [&](WakeTrigger trigger) { return std::ranges::count(body.wake.on, trigger) > 0; };
  model::IdlePolicy policy{wakes_on(WakeTrigger::access), wakes_on(WakeTrigger::command), {}};
  for (const auto& [name, given] : body.condition_sets) {
    const IdleClock clock = parse_clock(name);
    const AutoLifecycleBody::ConditionSet wanted = condition_set_of(clock);
    if (given.kind != wanted.kind || given.activity_source != wanted.activity_source ||
        (given.max_guest_idle_extension && clock != IdleClock::guest_activity))
      refuse_field("auto_lifecycle", fmt::format("needs `{}` to be {}", name, sys::encode(wanted)));
    if (const auto& extension = given.max_guest_idle_extension)
      policy.max_guest_extension_ms = parse_duration_field(*extension, "max_guest_idle_extension");
  }
  for (const AutoLifecycleBody::Stage& stage : body.stages) {
    if (!body.condition_sets.contains(stage.condition_set))
      refuse_field("auto_lifecycle", fmt::format("has no condition set {}", sys::quote(stage.condition_set)));
    policy.stages.push_back({parse_clock(stage.condition_set), parse_duration_field(stage.at, "at"),
                             parse_action(stage.action, "action")});
  }
  return policy;
}

std::optional<model::IdlePolicy> parse_idle_fields(const json::value& request) {
  const auto fields = sys::from_json<IdleFields>(request);
  if (!fields.idle_timeout) {
    if (fields.idle_action) refuse_field("idle_action", "needs `idle_timeout`");
    if (fields.auto_lifecycle.is_null()) return std::nullopt;
    return parse_auto_lifecycle(fields.auto_lifecycle);
  }
  if (!fields.auto_lifecycle.is_null())
    refuse_field("idle_timeout", "cannot be combined with `auto_lifecycle`");
  const std::string name = fields.idle_action.value_or("suspend");
  if (name != "suspend" && name != "delete")
    sys::throw_wrong_shape("idle_action", R"("suspend" or "delete")");
  const IdleAction action = parse_action(name, "idle_action");
  return model::IdlePolicy{.wake_on_access = action == IdleAction::suspend,
                           .stages = {{IdleClock::access_idle,
                                       parse_whole_seconds(*fields.idle_timeout, "idle_timeout"), action}}};
}

json::object view(const model::IdlePolicy& policy) {
  AutoLifecycleBody body;
  if (policy.wake_on_access) body.wake.on.push_back(WakeTrigger::access);
  if (policy.wake_on_command) body.wake.on.push_back(WakeTrigger::command);
  for (const auto& [clock, after_ms, action] : policy.stages) {
    const std::string name(sys::name_of(clock));
    AutoLifecycleBody::ConditionSet& set = body.condition_sets[name] = condition_set_of(clock);
    if (clock == IdleClock::guest_activity && policy.max_guest_extension_ms)
      set.max_guest_idle_extension = duration_text(*policy.max_guest_extension_ms);
    body.stages.push_back({name, duration_text(after_ms), std::string(action_name(action))});
  }
  return sys::to_json(body).as_object();
}

}  // namespace paddock::api::native
