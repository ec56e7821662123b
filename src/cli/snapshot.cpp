// The commands on snapshots, and on the disk that they take.
#include <fcntl.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/lifecycle.h"
#include "cli/output.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

// The server reads or stores a whole snapshot before it answers.
constexpr Duration kTransferPatience = 1h;

std::string size_at(const json::value& object, std::string_view key) {
  return size_text(sys::from_json<std::uint64_t>(object.at(key)));
}

Task<> handle(Context& /*context*/, ApiClient& api, const SnapshotList& options) {
  if (options.sandbox_id) sandbox_path(*options.sandbox_id);
  std::string path = "/v1/snapshots";
  if (options.sandbox_id) path += "?sandbox_id=" + sys::to_lower(*options.sandbox_id);
  const json::array snapshots = co_await api.get_all(path);
  if (options.json) co_return print_json(snapshots);
  std::vector<std::vector<std::string>> rows{
      {"ID", "SANDBOX", "TYPE", "KIND", "SIZE", "ADDED", "CREATED", "LABEL"}};
  for (const json::value& snapshot : snapshots) {
    rows.push_back({text_at(snapshot, "id"), text_at(snapshot, "sandbox_id"),
                    text_at(snapshot, "snapshot_type"), text_at(snapshot, "retention_tier"),
                    size_at(snapshot, "size_bytes"), size_at(snapshot, "added_bytes"),
                    short_time(text_at(snapshot, "created_at")), text_at(snapshot, "label")});
  }
  print_table(rows);
}

Task<> handle(Context& /*context*/, ApiClient& api, const SnapshotInspect& options) {
  print_json(co_await api.get(snapshot_path(options.id)));
}

Task<> handle(Context& /*context*/, ApiClient& api, const SnapshotLabel& options) {
  const json::object body{{"label", sys::to_json(options.label)}};
  co_await api.send(api.request("PATCH", snapshot_path(options.id), body));
}

Task<> delete_snapshot(ApiClient& api, std::string id) {
  co_await api.send(api.request("DELETE", snapshot_path(id)));
}

Task<> handle(Context& /*context*/, ApiClient& api, const SnapshotRemove& options) {
  const Each remove = [&](const std::string& id) { return delete_snapshot(api, id); };
  co_await for_each_of(options.ids, "snapshots were not deleted", remove);
}

Task<> download(Context& context, http::Client& connection, int file) {
  for (std::uint64_t total = 0;;) {
    std::string bytes = co_await connection.read_some(after(kTransferPatience));
    if (bytes.empty()) co_return context.end_progress();
    total += bytes.size();
    co_await context.write(file, std::move(bytes));
    context.show_status(fmt::format("exporting ({})", size_text(total)));
  }
}

Task<> handle(Context& context, ApiClient& api, const SnapshotExport& options) {
  const bool to_stdout = options.file == "-";
  if (to_stdout && ::isatty(STDOUT_FILENO) == 1)
    throw Error(ErrorKind::invalid, "name a file, or redirect the output");
  const std::unique_ptr<http::Client> connection = api.take_connection();
  const http::ClientRequest request = api.request(
      "GET", fmt::format("{}/export?template={}", snapshot_path(options.id), !options.without_template));
  const http::Response response = co_await connection->send(request, after(kTransferPatience));
  if (response.status != 200)
    parse_answer(response.status, co_await connection->read_all(after(kTransferPatience)));
  if (to_stdout || (fs::exists(options.file) && !fs::is_regular_file(options.file))) {
    const sys::Fd special = to_stdout ? sys::Fd() : sys::open_file(options.file, O_WRONLY);
    const int fd = to_stdout ? STDOUT_FILENO : special.get();
    co_return co_await download(context, *connection, fd);
  }

  // An earlier file of that name stays until this one is whole.
  const fs::path path = fs::absolute(options.file);
  const fs::path draft = path.native() + "." + sys::random_hex(4);
  const sys::Fd file = sys::open_file(draft, O_WRONLY | O_CREAT | O_EXCL);
  const std::shared_ptr<void> unless_renamed(nullptr, [&draft](void*) { ::unlink(draft.c_str()); });
  co_await download(context, *connection, file.get());
  sys::sync_path(draft);
  fs::rename(draft, path);
  sys::sync_path(path.parent_path());
}

Task<std::string> read_piece(Context& context, int file, std::uint64_t& total) {
  std::string bytes = co_await context.read(file);
  total += bytes.size();
  context.show_status(bytes.empty() ? "storing it" : fmt::format("importing ({})", size_text(total)));
  co_return bytes;
}

Task<> handle(Context& context, ApiClient& api, const SnapshotImport& options) {
  const sys::Fd file =
      options.file == "-" ? sys::Fd(::dup(STDIN_FILENO)) : sys::open_file(options.file, O_RDONLY);
  const std::string query = options.label ? "?label=" + http::encode_for_url(*options.label) : "";
  http::ClientRequest request = api.request("POST", "/v1/snapshots:import" + query);
  request.headers.add("content-type", "application/octet-stream");
  std::uint64_t total = 0;
  request.more_body = [&] { return read_piece(context, file.get(), total); };
  const std::unique_ptr<http::Client> connection = api.take_connection();
  const http::Response response = co_await connection->send(request, after(24h));
  const json::value snapshot =
      parse_answer(response.status, co_await connection->read_all(after(kTransferPatience)));
  context.end_progress();
  if (!snapshot.at("signed_here").as_bool())
    tell("this installation did not sign the file, so only its disk is kept, and sandboxes boot from that");
  print(text_at(snapshot, "id") + "\n");
}

Task<> handle(Context& /*context*/, ApiClient& api, const DiskUsage& options) {
  const json::value usage = co_await api.get("/v1/storage");
  if (options.json) co_return print_json(usage);
  std::vector<std::vector<std::string>> rows{{"KIND", "COUNT", "SIZE", "RECLAIMABLE"}};
  for (const json::value& part : usage.at("parts").as_array()) {
    rows.push_back({text_at(part, "kind"), json::serialize(part.at("count")), size_at(part, "bytes"),
                    size_at(part, "reclaimable_bytes")});
  }
  print_table(rows);
  print(fmt::format(
      "\n{} is free.{}\n", size_at(usage, "free_bytes"),
      usage.at("disks_share_blocks").as_bool() ? " Disks share blocks, which count for each." : ""));

  rows = {{"SANDBOX", "STATE", "DISK", "SAVED"}};
  for (const json::value& sandbox : usage.at("largest_sandboxes").as_array()) {
    rows.push_back({text_at(sandbox, "sandbox_id"), text_at(sandbox, "state"), size_at(sandbox, "disk_bytes"),
                    size_at(sandbox, "saved_bytes")});
  }
  if (rows.size() == 1) co_return;
  print("\n");
  print_table(rows);
}

Task<> handle(Context& /*context*/, ApiClient& api, const Prune& options) {
  const json::object body{{"dry_run", options.dry_run}};
  const json::value answer = co_await api.send(api.request("POST", "/v1/storage:prune", body));
  if (options.json) co_return print_json(answer.at("items"));
  std::vector<std::vector<std::string>> rows{{"KIND", "SIZE", "NAME"}};
  std::uint64_t total = 0;
  for (const json::value& item : answer.at("items").as_array()) {
    rows.push_back({text_at(item, "kind"), size_at(item, "bytes"), text_at(item, "name")});
    total += sys::from_json<std::uint64_t>(item.at("bytes"));
  }
  if (rows.size() > 1) print_table(rows);
  tell(fmt::format("{} {}", size_text(total), options.dry_run ? "can be freed" : "freed"));
}

}  // namespace

Task<int> execute(Context& context, SnapshotCommand options) {
  ApiClient api(context.loop, require_server(context.paths));
  Task<> work = std::visit([&](const auto& chosen) { return handle(context, api, chosen); }, options);
  co_return co_await interruptibly(context, std::move(work));
}

}  // namespace paddock::cli
