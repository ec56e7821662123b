#include "control/build/images.h"

#include <fmt/format.h>

#include "control/build/machine.h"
#include "sys/files.h"

namespace paddock::control {
namespace {

constexpr std::size_t kMaxImageConfig = 4 * kMiB;

struct OciBlob {
  std::string digest;
};
BOOST_DESCRIBE_STRUCT(OciBlob, (), (digest))

struct OciManifest {
  OciBlob config;
  std::vector<OciBlob> layers;
};
BOOST_DESCRIBE_STRUCT(OciManifest, (), (config, layers))

// NOLINTBEGIN(readability-identifier-naming): they are the format's.
struct OciSettings {
  std::vector<std::string> Env;
  std::string User;
  std::string WorkingDir;
};
// NOLINTEND(readability-identifier-naming)
BOOST_DESCRIBE_STRUCT(OciSettings, (), (Env, User, WorkingDir))

struct OciConfig {
  std::string architecture;
  std::string os;
  OciSettings config;
};
BOOST_DESCRIBE_STRUCT(OciConfig, (), (architecture, os, config))

template <class Document>
Document decode_image_part(std::string_view text, const char* what) {
  try {
    return sys::decode<Document>(text);
  } catch (const Error& error) {
    throw Error(ErrorKind::invalid, "the image's {} is damaged: {}", what, error.what());
  }
}

// Turns one image's layers into disks, and uses those that the cache has.
class Layering {
 public:
  Layering(BuildWork& work, std::vector<std::string> layers, BlobFetcher fetch)
      : work_(work), layers_(std::move(layers)), fetch_(std::move(fetch)) {}

  Task<model::Stage> make(std::optional<std::size_t> shared) {
    std::optional<model::Stage> stage = co_await work_.find_cached(key("image", layers_.size()));
    if (stage) co_return *stage;
    if (!shared) shared = co_await count_seen_before();
    if (*shared > 0 && *shared < layers_.size()) {
      const model::Stage root = co_await flatten(*shared);
      stage = co_await convert(*shared, layers_.size(), root);
    }
    if (!stage) stage = co_await flatten(layers_.size());
    co_await work_.add_to_cache(key("image", layers_.size()), *stage);
    for (std::size_t count = 1; count <= layers_.size(); ++count) work_.cache_entries[key("seen", count)];
    co_return *stage;
  }

 private:
  // Of the lowest layers. The base template gives them their kernel.
  std::string key(const char* kind, std::size_t count) const {
    return cache_key(kind, fmt::to_string(fmt::join(std::span(layers_).first(count), " ")) +
                               work_.commons.node.workshop().digest_of(model::kBaseTemplate).value_or(""));
  }

  Task<std::size_t> count_seen_before() {
    std::size_t count = 0;
    while (count < layers_.size()) {
      const std::optional<model::Stage> seen = co_await work_.find_cached(key("seen", count + 1));
      if (!seen) break;
      ++count;
    }
    co_return count;
  }

  Task<model::Stage> flatten(std::size_t count) {
    std::optional<model::Stage> root = co_await work_.find_cached(key("root", count));
    if (root) co_return *root;
    root = co_await convert(0, count, std::nullopt);
    co_await work_.add_to_cache(key("root", count), root.value());
    co_return *root;
  }

  Task<std::optional<model::Stage>> convert(std::size_t first, std::size_t end,
                                            std::optional<model::Stage> beneath) {
    std::vector<std::string> layers;
    for (std::size_t i = first; i < end; ++i) {
      if (fetch_) co_await fetch_(layers_[i]);
      layers.push_back(layers_[i]);
    }
    work_.report(fmt::format("writing {} of its {} layers to a disk", layers.size(), layers_.size()));
    co_return co_await work_.bench->convert(std::move(layers), std::move(beneath), work_.image_limit(),
                                            work_.report);
  }

  BuildWork& work_;
  std::vector<std::string> layers_;
  BlobFetcher fetch_;
};

}  // namespace

model::ImageBlobs parse_image_manifest(std::string_view manifest) {
  const auto parsed = decode_image_part<OciManifest>(manifest, "manifest");
  model::ImageBlobs image{.config = parsed.config.digest};
  for (const OciBlob& layer : parsed.layers) image.layers.push_back(layer.digest);
  model::validate(image);
  return image;
}

model::Defaults parse_image_config(std::string_view config) {
  const auto [architecture, os, settings] = decode_image_part<OciConfig>(config, "configuration");
  if (architecture != "amd64" || os != "linux") {
    throw Error(ErrorKind::invalid, "the image is for {}, and sandboxes run linux/amd64",
                sys::quote(os + "/" + architecture))
        .with("reason", "wrong_architecture");
  }
  model::Defaults defaults;
  if (!settings.User.empty()) defaults.user = settings.User;
  // As in a container, where it is the root unless the image names another.
  defaults.workdir = (fs::path("/") / settings.WorkingDir).lexically_normal();
  for (const std::string& entry : settings.Env) {
    if (const std::size_t equals = entry.find('='); equals != std::string::npos && equals > 0)
      defaults.env[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
  try {
    model::validate(defaults);
  } catch (const Error& error) {
    throw Error(ErrorKind::invalid, "the image's configuration cannot be used: {}", error.what());
  }
  return defaults;
}

Task<model::Stage> stage_from_blobs(BuildWork& work, model::ImageBlobs image,
                                    std::optional<std::size_t> shared, BlobFetcher fetch) {
  if (fetch) co_await fetch(image.config);
  model::ByteSource config = co_await work.bench->read_file(image.config);
  const model::Defaults defaults = parse_image_config(
      co_await read_whole(std::move(config), kMaxImageConfig, "the image's configuration"));
  Layering layering(work, std::move(image.layers), std::move(fetch));
  model::Stage stage = co_await layering.make(shared);
  stage.defaults = defaults;
  co_return stage;
}

Task<model::Stage> stage_from_registry(BuildWork& work, model::FromRegistry image) {
  const SecretLoans::Receipts receipts =
      co_await work.commons.loans.lend_again(work.record.tenant, work.network);
  const std::string digest = co_await work.bench->look_up(image, work.network);
  // With the name, or one registry could speak for another.
  const std::string key = cache_key("pull", image.reference + " " + digest);
  if (const std::optional<model::Stage> cached = co_await work.find_cached(key)) co_return *cached;
  const std::string manifest =
      co_await work.bench->pull(std::move(image), digest, work.network, work.image_limit(), work.report);
  const model::Stage stage =
      co_await stage_from_blobs(work, parse_image_manifest(manifest), std::nullopt, nullptr);
  co_await work.add_to_cache(key, stage);
  co_return stage;
}

}  // namespace paddock::control
