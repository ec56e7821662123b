#include "model/limits.h"

#include "sys/files.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::model {
namespace {

void require(bool holds, const char* field, std::string_view rule) {
  if (!holds) throw Error(ErrorKind::invalid, "`{}` {}", field, rule).with("field", field);
}

bool has_nul(std::string_view text) { return text.find('\0') != std::string_view::npos; }

void validate_env(const Environment& env) {
  require(env.size() <= 256, "env", "may have at most 256 entries");
  std::size_t total = 0;
  for (const auto& [name, value] : env) {
    require(!name.empty() && name.size() <= 128, "env", "needs names of 1 to 128 bytes");
    require(name.find('=') == std::string::npos, "env", "may have no `=` in a name");
    require(value.size() <= 8192, "env", "may have values of at most 8192 bytes");
    require(!has_nul(name) && !has_nul(value), "env", "may contain no NUL");
    total += name.size() + value.size();
  }
  require(total <= 64 * kKiB, "env", "may hold at most 64 KiB");
}

bool is_guest_path(std::string_view path) {
  const bool has_drive =
      path.size() >= 2 && path[1] == ':' && std::isalpha(static_cast<unsigned char>(path[0])) != 0;
  return !path.empty() && path.size() <= 4096 && !has_drive && !path.starts_with("//") &&
         !path.starts_with("\\\\") &&
         std::ranges::none_of(path, [](unsigned char c) { return c < 0x20 || c == 0x7f; });
}

std::uint32_t resolve_part(const std::optional<std::int64_t>& asked, std::uint32_t usual, std::uint32_t least,
                           std::uint32_t most, const char* field) {
  const std::int64_t value = asked.value_or(std::min(usual, most));
  require(value >= least && value <= most, field, fmt::format("must be from {} to {}", least, most));
  return static_cast<std::uint32_t>(value);
}

}  // namespace

bool is_variable_name(std::string_view name) {
  return !name.empty() && sys::is_word(name, "_") && (name[0] < '0' || name[0] > '9');
}

void validate_metadata(const Metadata& metadata) {
  require(metadata.size() <= 64, "metadata", "may have at most 64 entries");
  std::size_t total = 0;
  for (const auto& [key, value] : metadata) {
    if (!value.is_string() && !value.is_int64() && !value.is_bool()) {
      sys::throw_wrong_shape("metadata", "only strings, whole numbers and booleans");
    }
    const std::string text = value.is_string() ? std::string(value.get_string()) : json::serialize(value);
    require(key.size() <= 128, "metadata", "may have keys of at most 128 bytes");
    require(text.size() <= 1024, "metadata", "may have values of at most 1024 bytes");
    require(!has_nul(key) && !has_nul(text), "metadata", "may contain no NUL");
    total += key.size() + text.size();
  }
  require(total <= 16 * kKiB, "metadata", "may hold at most 16 KiB");
}

void validate(const SandboxRequest& request) {
  require(parse_template_ref(request.template_ref).has_value(), "template",
          "must be NAME, NAME:TAG or NAME@sha256:DIGEST");
  require(!request.name || (request.name->size() <= 256 && !has_nul(*request.name)), "name",
          "may have at most 256 bytes, and no NUL");
  validate_env(request.env);
  validate_metadata(request.metadata);
  validate(request.idle);
}

void validate_label(const std::optional<std::string>& label) {
  require(!label || (!label->empty() && label->size() <= 256 && !has_nul(*label) && sys::is_utf8(*label)),
          "label", "must have 1 to 256 bytes of UTF-8, and no NUL");
  require(!sys::is_id(label.value_or(""), "snap_"), "label", "may not be a snapshot's id");
}

void validate(const Order& order) {
  validate_label(order.label);
  require(!order.snapshot || (!order.snapshot->empty() && order.snapshot->size() <= 256), "snapshot_name",
          "must be a snapshot's id or label");
  require(!order.fork || (order.fork->count >= 1 && order.fork->count <= kMaxForkCount), "count",
          fmt::format("must be from 1 to {}", kMaxForkCount));
  const SnapshotSchedule schedule = order.schedule.value_or(SnapshotSchedule());
  require(schedule.interval_ms >= 1000 && schedule.interval_ms * 1ms <= std::chrono::days(365), "interval",
          "must be from a second to a year");
  require(schedule.keep >= 1 && schedule.keep <= 1000, "keep", "must be from 1 to 1000");
}

void validate(const Command& command) {
  require(!command.argv.empty() && command.argv.size() <= 4096, "command", "must have 1 to 4096 entries");
  require(!command.argv[0].empty(), "command", "must begin with a program's name");
  std::size_t total = 0;
  for (const auto& argument : command.argv) {
    require(!has_nul(argument), "command", "may contain no NUL");
    total += argument.size() + 1;
  }
  require(total <= 256 * kKiB, "command", "may hold at most 256 KiB");
  require(!command.cwd || is_guest_path(*command.cwd), "cwd",
          "must be a Linux path of 1 to 4096 bytes without control characters");
  require(!command.user || (!command.user->empty() && command.user->size() <= 256 && !has_nul(*command.user)),
          "user", "must have 1 to 256 bytes, and no NUL");
  validate_env(command.env);
  for (const auto& [name, value] : command.env) {
    require(is_variable_name(name), "env", "needs names of letters, digits and `_`, with no digit first");
  }
}

Size resolve_size(const Resources& resources, const Size& largest) {
  const Size usual;
  return {
      .cpus = resolve_part(resources.vcpu, usual.cpus, 1, largest.cpus, "resources.vcpu"),
      .memory_mib = resolve_part(resources.memory_mib, usual.memory_mib, 512, largest.memory_mib,
                                 "resources.memory_mib"),
      .disk_mib = resolve_part(resources.disk_mib, usual.disk_mib, 1, largest.disk_mib, "resources.disk_mib"),
  };
}

std::optional<std::chrono::milliseconds> parse_duration(std::string_view text) {
  if (text.size() < 2 || text.size() > 24) return std::nullopt;
  constexpr std::string_view kUnits = "smhd";
  constexpr std::array<std::uint64_t, 4> kSeconds{1, 60, 3600, 86400};
  const std::size_t unit = kUnits.find(text.back());
  const auto parts = sys::split(text.substr(0, text.size() - 1), '.');
  if (unit == std::string_view::npos || parts.size() > 2 || parts[0].size() > 9) return std::nullopt;

  __extension__ using Wide = unsigned __int128;  // 22 digits times 86400e9 fits.
  Wide digits = 0;
  Wide scale = 1;
  for (const std::string_view part : parts) {
    if (part.empty() || part.find_first_not_of("0123456789") != std::string_view::npos) return std::nullopt;
    for (const char digit : part) digits = digits * 10 + (digit - '0');
  }
  for (std::size_t i = 0; parts.size() == 2 && i < parts[1].size(); ++i) scale *= 10;
  const Wide scaled_nanoseconds = digits * kSeconds.at(unit) * 1'000'000'000;
  if (digits == 0 || scaled_nanoseconds % scale != 0) return std::nullopt;
  return std::chrono::milliseconds(
      static_cast<std::int64_t>((scaled_nanoseconds / scale + 999'999) / 1'000'000));
}

std::optional<TemplateRef> parse_template_ref(std::string_view text) {
  const std::string_view name = text.substr(0, text.find_first_of(":@"));
  if (text.size() > 384 || name.empty() || name.size() > 255 || !sys::is_word(name, "._-") || name == "." ||
      name == "..") {
    return std::nullopt;
  }
  if (name == text) return TemplateRef{.name = std::string(name), .tag = "latest", .digest = ""};

  const std::string_view rest = text.substr(name.size() + 1);
  if (text[name.size()] == ':') {
    if (rest.empty() || rest.size() > 128 || !sys::is_word(rest, "_.-") || rest[0] == '.' || rest[0] == '-') {
      return std::nullopt;
    }
    return TemplateRef{.name = std::string(name), .tag = std::string(rest), .digest = ""};
  }
  if (!rest.starts_with("sha256:") && !rest.starts_with("blake3:")) return std::nullopt;
  const std::string_view hex = rest.substr(7);
  if (hex.size() < 12 || hex.size() > 64 || !sys::is_lower_hex(hex)) return std::nullopt;
  return TemplateRef{.name = std::string(name), .tag = "", .digest = std::string(rest)};
}

}  // namespace paddock::model
