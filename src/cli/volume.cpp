#include "cli/commands.h"
#include "cli/lifecycle.h"
#include "cli/output.h"
#include "cli/setters.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

std::string volume_path(const std::string& volume) {
  if (volume.empty() || !sys::is_word(volume, "_-"))
    throw Error(ErrorKind::invalid, "{} is not the name or id of a volume", sys::quote(volume));
  return "/v1/volumes/" + volume;
}

Task<> run_volume_command(ApiClient& api, VolumeCreate options) {
  const json::object body{{"name", options.name}, {"size_mib", sys::to_json(options.size_mib)}};
  const json::value operation = co_await api.send(api.request("POST", "/v1/volumes", body));
  print(tame(text_at(operation, "target_id")) + "\n");
}

Task<> run_volume_command(ApiClient& api, VolumeList options) {
  json::array volumes;
  for (std::string target = "/v1/volumes"; !target.empty();) {
    const json::value page = co_await api.get(target);
    for (const json::value& volume : page.at("volumes").as_array()) volumes.push_back(volume);
    const std::string next = text_at(page, "next_after");
    target = next.empty() ? "" : "/v1/volumes?after=" + next;
  }
  if (options.json) co_return print_json(volumes);
  std::vector<std::vector<std::string>> rows{{"NAME", "ID", "USED", "SIZE", "CREATED"}};
  for (const json::value& volume : volumes) {
    rows.push_back({text_at(volume, "name"), text_at(volume, "id"),
                    size_text(sys::from_json<std::uint64_t>(volume.at("used_bytes"))),
                    size_text(sys::from_json<std::uint64_t>(volume.at("size_mib")) * kMiB),
                    short_time(text_at(volume, "created_at"))});
  }
  print_table(rows);
}

Task<> run_volume_command(ApiClient& api, VolumeInspect options) {
  print_json(co_await api.get(volume_path(options.volume)));
}

Task<> delete_volume(ApiClient& api, const std::string& volume) {
  co_await api.send(api.request("DELETE", volume_path(volume)));
}

Task<> run_volume_command(ApiClient& api, VolumeRemove options) {
  const Each remove = [&](const std::string& volume) { return delete_volume(api, volume); };
  co_await for_each_of(options.volumes, "volumes were not deleted", remove);
}

}  // namespace

Setters volume_setters(Config& config) {
  return {{"limits.max_volume_mib", number_setting(config.node.largest_volume_mib, 1U, 1U << 30)}};
}

json::array volume_mounts_from(const std::vector<std::string>& flags) {
  json::array mounts;
  for (const std::string& flag : flags) {
    const std::vector<std::string_view> parts = sys::split(flag, ':');
    const std::string_view access = parts.size() == 3 ? parts[2] : "rw";
    if (parts.size() < 2 || parts.size() > 3 || (access != "ro" && access != "rw"))
      throw Error(ErrorKind::invalid, "--volume {}: that is not VOLUME:PATH or VOLUME:PATH:ro",
                  sys::quote(flag));
    if (parts[0].find_first_of("/.~") != std::string_view::npos) {
      throw Error(ErrorKind::invalid,
                  "--volume {}: a sandbox cannot mount a folder of this machine (use --copy, or `paddock "
                  "volume create`)",
                  sys::quote(flag));
    }
    mounts.push_back(json::object{{"volume_id", parts[0]},
                                  {"mount", parts[1]},
                                  {"permissions", access == "ro" ? "read_only" : "read_write"}});
  }
  return mounts;
}

Task<int> execute(Context& context, VolumeCommand options) {
  ApiClient api(context.loop, require_server(context.paths));
  Task<> work = std::visit([&](const auto& command) { return run_volume_command(api, command); }, options);
  co_return co_await interruptibly(context, std::move(work));
}

}  // namespace paddock::cli
