#include "api/native/volume_routes.h"

#include "api/native/errors.h"
#include "api/native/views.h"
#include "api/paging.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::api::native {
namespace {

// SPACE's only type. It says nothing of how a volume is kept here.
enum class VolumeType : std::uint8_t { ebs };
BOOST_DESCRIBE_ENUM(VolumeType, ebs)

struct CreateVolumeBody {
  VolumeType type = VolumeType::ebs;
  std::optional<std::string> name;
  std::optional<std::int32_t> size_gib;
  std::optional<std::int32_t> size_mib;
};
BOOST_DESCRIBE_STRUCT(CreateVolumeBody, (), (type, name, size_gib, size_mib))

enum class MountPermissions : std::uint8_t { read_write, read_only };
BOOST_DESCRIBE_ENUM(MountPermissions, read_write, read_only)

struct MountBody {
  std::optional<std::string> volume_id;
  MountPermissions permissions = MountPermissions::read_write;
  std::optional<std::string> mount;
};
BOOST_DESCRIBE_STRUCT(MountBody, (), (volume_id, permissions, mount))

json::object volume_view(const control::VolumeStatus& status) {
  const model::Volume& volume = status.volume;
  return {{"id", volume.id},
          {"name", sys::to_json(volume.name)},
          {"type", sys::name_of(VolumeType::ebs)},
          {"size_gib", (volume.size_mib + 1023) / 1024},
          {"size_mib", volume.size_mib},
          {"used_bytes", status.used_bytes},
          {"created_at", time_view(volume.created_at)}};
}

http::Response volume_operation(const control::OperationStatus& status) {
  json::object operation = view(status);
  operation["target_type"] = "volume";
  operation["result"] = nullptr;
  return json_response(202, operation);
}

const std::string& volume_reference(const Call& call) { return call.parameters.find("volume_id")->second; }

Task<http::Response> create_volume(const Call& call) {
  const auto body = sys::from_json_strictly<CreateVolumeBody>(co_await call.json_body(), "body");
  if (body.size_gib && body.size_mib)
    throw Error(ErrorKind::invalid, "give `size_gib` or `size_mib`, not both").with("field", "size_mib");
  control::VolumeRequest request{.name = body.name};
  if (body.size_gib) request.size_mib = std::int64_t{*body.size_gib} * 1024;
  if (body.size_mib) request.size_mib = *body.size_mib;
  const model::IdempotencyKey key = call.idempotency_key(sys::encode(request));
  co_return volume_operation(co_await call.services.volumes.create(key, std::move(request)));
}

Task<http::Response> list_volumes(const Call& call) {
  const std::size_t limit = Paging(call, "volumes").limit();
  const std::string after_id = sys::to_lower(call.query("after").value_or(""));
  if (!after_id.empty() && !sys::is_id(after_id, ""))
    throw Error(ErrorKind::invalid, "`after` must be a volume's id").with("field", "after");
  std::vector<control::VolumeStatus> found =
      co_await call.services.volumes.list(call.tenant, after_id, limit + 1);
  json::value next;
  if (found.size() > limit) {
    found.pop_back();
    next = found.back().volume.id;
  }
  json::array volumes;
  for (const control::VolumeStatus& status : found) volumes.push_back(volume_view(status));
  co_return json_response(200, json::object{{"volumes", std::move(volumes)}, {"next_after", next}});
}

Task<http::Response> get_volume(const Call& call) {
  const control::VolumeStatus status =
      co_await call.services.volumes.get(call.tenant, volume_reference(call));
  co_return json_response(200, volume_view(status));
}

Task<http::Response> delete_volume(const Call& call) {
  const model::IdempotencyKey key = call.idempotency_key("");
  co_return volume_operation(co_await call.services.volumes.remove(key, volume_reference(call)));
}

}  // namespace

std::span<const Route> volume_routes() {
  static constexpr auto kRoutes = std::to_array<Route>({
      {"POST", "/v1/volumes", Credential::api_key, create_volume},
      {"GET", "/v1/volumes", Credential::api_key, list_volumes},
      {"GET", "/v1/volumes/{volume_id}", Credential::api_key, get_volume},
      {"DELETE", "/v1/volumes/{volume_id}", Credential::api_key, delete_volume},
  });
  return kRoutes;
}

std::vector<model::VolumeMount> parse_volume_mounts(const json::value& source) {
  if (source.is_null()) return {};
  if (!source.is_array()) sys::throw_wrong_shape("volume_mounts", "an array");
  std::vector<model::VolumeMount> mounts;
  for (const json::value& item : source.get_array()) {
    // Strictly, or a mistyped `permissions` would leave it writable.
    const auto body = sys::from_json_strictly<MountBody>(item, "volume_mounts");
    if (!body.volume_id || !body.mount)
      sys::throw_wrong_shape(body.mount ? "volume_id" : "mount", "a string");
    mounts.push_back({*body.volume_id, *body.mount, body.permissions == MountPermissions::read_only});
  }
  return mounts;
}

json::array mounts_view(const std::vector<model::VolumeMount>& mounts) {
  json::array shown;
  for (const auto& [volume, path, read_only] : mounts) {
    const MountPermissions permissions =
        read_only ? MountPermissions::read_only : MountPermissions::read_write;
    shown.push_back(sys::to_json(MountBody{volume, permissions, path}));
  }
  return shown;
}

}  // namespace paddock::api::native
