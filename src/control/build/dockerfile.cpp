#include "control/build/dockerfile.h"

#include "control/build/images.h"
#include "sys/files.h"
#include "sys/text.h"

namespace paddock::control {
namespace {

constexpr const char* kContextFolder = "/var/tmp/context";
constexpr const char* kResultFolder = "/var/tmp/result";
constexpr const char* kResultName = "localhost/paddock-result";
// Beyond this share of the disk, buildah's own cache is begun anew.
constexpr std::uint64_t kBuilderCacheShare = 3;

// Under a policy that inspects TLS, programs in RUN find the gateway's authority through these.
constexpr const char* kBundleInBuild = "/run/paddock-ca.crt";
constexpr std::array<const char*, 7> kBundleVariables{
    "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE",  "CURL_CA_BUNDLE",   "GIT_SSL_CAINFO",
    "AWS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"};

// The layers of the images that were pulled, which are those that other builds may begin from too.
constexpr const char* kListBaseLayers =
    R"(buildah images --noheading --format '{{.Name}} {{.ID}}' | while read -r name id; do
         case $name in localhost/paddock-result | '<none>') continue ;; esac
         buildah inspect --type image --format '{{range .OCIv1.RootFS.DiffIDs}}{{println .}}{{end}}' "$id"
       done)";

model::Command as_root(std::vector<std::string> argv) { return {.argv = std::move(argv), .user = "root"}; }

model::Command buildah_build(const BuildWork& work, const model::FromDockerfile& source) {
  std::vector<std::string> argv{"buildah",
                                "build",
                                "--layers",
                                "--format=docker",
                                "--network=host",
                                "--identity-label=false",
                                fmt::format("--tag={}", kResultName),
                                fmt::format("--file={}/{}", kContextFolder, source.file)};
  for (const auto& [name, value] : source.args) argv.push_back(fmt::format("--build-arg={}={}", name, value));
  if (source.target) argv.push_back("--target=" + *source.target);
  for (const auto& [name, placeholder] : model::placeholders_of(work.network))
    argv.push_back(fmt::format("--secret=id={0},env={0}", name));
  if (work.request.network) {
    argv.push_back(fmt::format("--volume=/etc/ssl/certs/ca-certificates.crt:{}:ro", kBundleInBuild));
    for (const char* name : kBundleVariables)
      argv.push_back(fmt::format("--env={}={}", name, kBundleInBuild));
  }
  argv.emplace_back(kContextFolder);
  return as_root(std::move(argv));
}

// A build that fails keeps its finished instructions too, as the next try will want them.
Task<> build_and_keep_cache(BuildWork& work, BuildMachine& machine, const model::FromDockerfile& source) {
  model::Stage builder = co_await work.bench->built_in(model::kBuilderTemplate, work.report);
  const std::string key = cache_key("buildah", fmt::format("{} {}", builder.image, work.size.disk_mib));
  const std::optional<model::Stage> earlier = co_await work.find_cached(key);
  if (earlier && earlier->size_bytes() < work.size.disk_mib * kMiB / kBuilderCacheShare) builder = *earlier;
  co_await machine.start(builder);
  co_await machine.unpack(source.upload, kContextFolder);

  std::optional<Error> failure;
  try {
    co_await machine.run(buildah_build(work, source));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::failed_precondition) throw;
    failure = error;
  }
  model::Command clear = as_root({"rm", "-rf", kContextFolder});
  co_await machine.ask(std::move(clear));
  co_await machine.save_into(builder);
  builder.parts = {{builder.steps.value().moment, builder.steps->size_bytes}};
  co_await work.add_to_cache(key, builder);
  if (failure) throw Error(*failure);
}

Task<> fetch_from_builder(BuildWork& work, BuildMachine& machine, std::string digest) {
  work.report("copying the image out of the VM");
  const std::shared_ptr<model::Guest> guest = co_await machine.guest();
  model::ByteSource bytes = co_await read_guest_file(
      *guest, fmt::format("{}/{}", kResultFolder, digest.substr(digest.find(':') + 1)));
  co_await work.bench->put_file(digest, std::move(bytes),
                                std::min(work.image_limit(), work.size.disk_mib * kMiB));
}

Task<model::Stage> take_result(BuildWork& work, BuildMachine& machine) {
  work.report("exporting the image");
  model::Command push = as_root({"buildah", "push", "--quiet", "--disable-compression", kResultName,
                                 fmt::format("dir:{}", kResultFolder)});
  co_await machine.run(std::move(push));
  model::Command list = as_root({"sh", "-c", kListBaseLayers});
  const std::string base_layers = co_await machine.ask(std::move(list));

  const std::shared_ptr<model::Guest> guest = co_await machine.guest();
  model::ByteSource manifest =
      co_await read_guest_file(*guest, fmt::format("{}/manifest.json", kResultFolder));
  const model::ImageBlobs image =
      parse_image_manifest(co_await read_whole(std::move(manifest), kMiB, "the image's manifest"));
  std::size_t shared = 0;
  while (shared < image.layers.size() && base_layers.find(image.layers[shared]) != std::string::npos)
    ++shared;
  BlobFetcher fetch = [&](std::string digest) {
    return fetch_from_builder(work, machine, std::move(digest));
  };
  model::Stage stage = co_await stage_from_blobs(work, image, shared, std::move(fetch));
  std::erase_if(stage.defaults.env, [](const auto& variable) { return variable.second == kBundleInBuild; });
  co_return stage;
}

}  // namespace

Task<model::Stage> stage_from_dockerfile(BuildWork& work, BuildMachine& machine,
                                         model::FromDockerfile source) {
  const std::string key = cache_key("dockerfile", sys::encode(source));
  if (const std::optional<model::Stage> cached = co_await work.find_cached(key)) {
    work.log.say(model::LogLevel::info, "cached");
    co_return *cached;
  }
  co_await build_and_keep_cache(work, machine, source);
  const model::Stage stage = co_await take_result(work, machine);
  co_await machine.stop();
  co_await work.add_to_cache(key, stage);
  co_return stage;
}

}  // namespace paddock::control
