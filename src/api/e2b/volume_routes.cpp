#include "api/e2b/routes.h"
#include "api/e2b/volume_token.h"

namespace paddock::api::e2b {
namespace {

constexpr std::size_t kVolumesAtOnce = 1000;

struct NewVolumeBody {
  std::string name;
};
BOOST_DESCRIBE_STRUCT(NewVolumeBody, (), (name))

// A mount takes the id in place of a name.
json::object volume_view(const model::Volume& volume) {
  return {{"volumeID", volume.id}, {"name", volume.name.value_or(volume.id)}};
}

Task<http::Response> volume_with_token(const Call& call, int status, std::string reference) {
  const model::Volume volume = co_await call.services.volumes.find(call.tenant, reference);
  json::object view = volume_view(volume);
  view["token"] = make_grant(call, volume_purpose(volume.id));
  co_return json_response(status, view);
}

Task<http::Response> create_volume(const Call& call) {
  const auto body = co_await read_as<NewVolumeBody>(call);
  const control::VolumeRequest request{.name = body.name};
  const model::IdempotencyKey key = key_of(call, body.name);
  try {
    co_await call.services.volumes.create(key, request);
  } catch (const Error& error) {
    if (error.detail("reason") != "name_taken") throw;
    throw Error(ErrorKind::invalid, "{}", error.what());
  }
  co_return co_await volume_with_token(call, 201, body.name);
}

Task<http::Response> list_volumes(const Call& call) {
  json::array views;
  for (std::string last_id;;) {
    const std::vector<control::VolumeStatus> page =
        co_await call.services.volumes.list(call.tenant, last_id, kVolumesAtOnce);
    for (const control::VolumeStatus& status : page) views.push_back(volume_view(status.volume));
    if (page.size() < kVolumesAtOnce) co_return json_response(200, json::value(std::move(views)));
    last_id = page.back().volume.id;
  }
}

Task<http::Response> get_volume(const Call& call) {
  return volume_with_token(call, 200, volume_in_path(call));
}

Task<http::Response> delete_volume(const Call& call) {
  const model::IdempotencyKey key = key_of(call);
  co_await call.services.volumes.remove(key, volume_in_path(call));
  co_return no_content();
}

}  // namespace

std::span<const Route> volume_routes() {
  using enum Credential;
  static constexpr auto kRoutes = std::to_array<Route>({
      {"POST", "/volumes", api_key, create_volume},
      {"GET", "/volumes", api_key, list_volumes},
      {"GET", "/volumes/{volume_id}", api_key, get_volume},
      {"DELETE", "/volumes/{volume_id}", api_key, delete_volume},
  });
  return kRoutes;
}

}  // namespace paddock::api::e2b
