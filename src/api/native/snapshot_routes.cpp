#include "api/native/errors.h"
#include "api/native/routes.h"
#include "api/native/views.h"
#include "api/paging.h"

namespace paddock::api::native {
namespace {

struct LabelBody {
  std::optional<std::string> label;
};
BOOST_DESCRIBE_STRUCT(LabelBody, (), (label))

struct PruneBody {
  bool dry_run = false;
};
BOOST_DESCRIBE_STRUCT(PruneBody, (), (dry_run))

Task<http::Response> page_of_snapshots(const Call& call, std::optional<std::string> sandbox_id) {
  const Paging paging(call, "snapshots " + sys::encode(std::vector{sandbox_id, call.query("label")}));
  store::SnapshotQuery query{.tenant = call.tenant,
                             .sandbox_id = std::move(sandbox_id),
                             .label = call.query("label"),
                             .after = sys::decode<store::Position>(paging.position().value_or("{}")),
                             .limit = static_cast<std::int64_t>(paging.limit())};
  const control::Page<model::Snapshot> page = co_await call.services.snapshots.list(std::move(query));
  co_return json_response(200, page_view(paging, page));
}

Task<> send_file(control::Snapshots::Source file, const http::BodyWriter& write) {
  for (std::string bytes = co_await file(); !bytes.empty(); bytes = co_await file()) co_await write(bytes);
}

}  // namespace

Task<http::Response> list_snapshots(const Call& call) {
  return page_of_snapshots(call, call.query("sandbox_id"));
}

Task<http::Response> list_sandbox_snapshots(const Call& call) {
  std::string sandbox_id = call.sandbox_id();
  co_await call.services.sandboxes.get(call.tenant, sandbox_id);
  co_return co_await page_of_snapshots(call, std::move(sandbox_id));
}

Task<http::Response> get_snapshot(const Call& call) {
  const std::string id = call.snapshot_id();
  const model::Snapshot snapshot = co_await call.services.snapshots.get(call.tenant, id);
  if (call.parameters.contains("sandbox_id") && snapshot.sandbox_id != call.sandbox_id())
    throw Error(ErrorKind::not_found, "the sandbox has no snapshot {}", id);
  co_return json_response(200, view(snapshot));
}

Task<http::Response> label_snapshot(const Call& call) {
  const std::string id = call.snapshot_id();
  const json::value source = co_await call.json_body();
  auto body = sys::from_json<LabelBody>(source);
  if (!source.as_object().contains("label")) sys::throw_wrong_shape("label", "a string or null");
  co_return json_response(
      200, view(co_await call.services.snapshots.set_label(call.tenant, id, std::move(body.label))));
}

Task<http::Response> delete_snapshot(const Call& call) {
  const std::string id = call.snapshot_id();
  co_await call.services.snapshots.remove(call.tenant, id);
  co_return ok_response();
}

Task<http::Response> export_snapshot(const Call& call) {
  const std::string id = call.snapshot_id();
  const bool with_template = call.query_flag("template").value_or(true);
  const control::Snapshots::Source file =
      co_await call.services.snapshots.export_file(call.tenant, id, with_template);
  http::Response response;
  response.headers.add("content-type", "application/octet-stream");
  response.stream = [file](const http::BodyWriter& write) { return send_file(file, write); };
  co_return response;
}

Task<http::Response> import_snapshot(const Call& call) {
  const control::ImportResult result =
      co_await call.services.snapshots.import_file(call.tenant, call.request.read_some, call.query("label"));
  json::object body = view(result.snapshot);
  body["signed_here"] = result.is_signed;
  co_return json_response(201, body);
}

Task<http::Response> get_storage(const Call& call) {
  co_return json_response(200, view(co_await call.services.housekeeping.usage(call.tenant)));
}

Task<http::Response> prune_storage(const Call& call) {
  // With a mistyped `dry_run`, it would be done.
  const auto body = sys::from_json_strictly<PruneBody>(co_await call.json_body(), "prune");
  const std::vector<model::Reclaimable> items = co_await call.services.housekeeping.prune(body.dry_run);
  co_return json_response(200, json::object{{"dry_run", body.dry_run}, {"items", sys::to_json(items)}});
}

}  // namespace paddock::api::native
