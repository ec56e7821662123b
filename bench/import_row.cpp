#include "rows.h"

namespace paddock::bench {
namespace {

constexpr int kImportRounds = 3;

constexpr const char* kMakeRegistry = R"(
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
    -subj /CN=registry -addext subjectAltName=IP:127.0.0.1 2>/dev/null
  cat >registry.yml <<END
version: 0.1
log: {level: error, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: $PWD/stored}}
http: {addr: "$registry", tls: {certificate: $PWD/cert.pem, key: $PWD/key.pem}}
END
)";

// It is Debian 13's, so it runs with the libraries that came with it.
constexpr const char* kRunRegistry = R"(
  libraries=$build/registry/usr/lib/x86_64-linux-gnu
  exec "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$build/registry/usr/bin/docker-registry" \
    serve registry.yml
)";

// The large one is the base template without its kernel.
constexpr const char* kPushImages = R"(
  add_layer() { umoci raw add-layer --image "made:$1" "$2"; }
  umoci init --layout made
  umoci new --image made:small
  add_layer small "$build/openssh.tar"
  umoci new --image made:large
  mkdir files
  debugfs -R 'rdump / files' "$base" 2>/dev/null
  rm -r files/boot files/usr/lib/modules
  for part in usr/share usr/lib/x86_64-linux-gnu usr/lib .; do
    tar -c -f layer.tar -C files $part
    rm -r files/$part/*
    add_layer large layer.tar
  done
  rm -r files layer.tar
  for image in small large; do skopeo copy --quiet --retry-times 3 oci:made:$image docker://$registry/$image; done
)";

constexpr const char* kOurImport =
    R"("$paddock" template import $registry/$image --name imported --force &>log ||
  { cat log >&2; false; })";
constexpr const char* kForgetOurImport =
    R"({ "$paddock" template rm imported && "$paddock" template prune && "$paddock" prune; } &>/dev/null)";

constexpr const char* kTheirImport = R"(
  skopeo copy --quiet docker://$registry/$image oci:pulled:image
  umoci unpack --image pulled:image bundle
  mke2fs -q -t ext4 -d bundle/rootfs disk 2G >/dev/null
)";
constexpr const char* kForgetTheirImport = "rm -r pulled bundle disk";

Task<Duration> time_import_step(Bench& bench, const std::string& preamble, std::string_view script) {
  std::vector<std::string> argv{"bash", "-c", fmt::format("{}\n{}\necho", preamble, script)};
  ::sync();
  const Deadline start = Clock::now();
  co_return co_await time_first_output(bench.host.loop, std::move(argv)) - start;
}

Task<> compare_imports(Bench& bench, std::string preamble, const char* name) {
  Samples ours;
  Samples theirs;
  for (int round = 0; round < kImportRounds; ++round) {
    ours.add(co_await time_import_step(bench, preamble, kOurImport));
    co_await time_import_step(bench, preamble, kForgetOurImport);
    theirs.add(co_await time_import_step(bench, preamble, kTheirImport));
    co_await time_import_step(bench, preamble, kForgetTheirImport);
  }
  bench.report.faster(name, ours, theirs, 2);
}

}  // namespace

Task<> measure_import(Bench& bench) {
  const fs::path folder = bench.server.home() / "images-to-import";
  fs::create_directory(folder);
  const std::string preamble = fmt::format(
      "set -eo pipefail; cd '{}'; paddock='{}' build='{}' base='{}' registry=127.0.0.1:15000\n"
      "export SSL_CERT_FILE=$PWD/cert.pem\n",
      folder.native(), cli_command({}).at(0), sys::own_program().parent_path().native(),
      bench.snapshot.image.disk().native());
  co_await time_import_step(bench, preamble, kMakeRegistry);
  const sys::Process registry = sys::spawn({"bash", "-c", preamble + kRunRegistry}, {-1, -1, -1});
  co_await time_import_step(bench, preamble, kPushImages);
  co_await compare_imports(bench, preamble + "image=large",
                           "Import 1 GB in 4 layers; beside skopeo, umoci, mke2fs");
  co_await compare_imports(bench, preamble + "image=small", "The same for 80 MB in one layer");
}

}  // namespace paddock::bench
