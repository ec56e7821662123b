#include "cli/image_reader.h"

#include <boost/algorithm/string/replace.hpp>

#include "control/build/images.h"
#include "sys/crypto.h"
#include "sys/text.h"

namespace paddock::cli {
namespace {

// skopeo ends a path at its first colon, so it gets the source as a descriptor.
constexpr std::string_view kInheritedSource = "/proc/self/fd/3";
constexpr Duration kLookInterval = 10ms;
constexpr std::size_t kComplaintKept = 64 * kKiB;

// NOLINTBEGIN(readability-identifier-naming): it is skopeo's.
struct InspectedImage {
  std::vector<std::string> Layers;
};
// NOLINTEND(readability-identifier-naming)
BOOST_DESCRIBE_STRUCT(InspectedImage, (), (Layers))

bool is_gzipped(const fs::path& file) {
  std::string magic(2, '\0');
  sys::try_read(sys::open_file(file, O_RDONLY).get(), magic);
  return magic == "\x1f\x8b";
}

// Of skopeo's `time="..." level=fatal msg="..."`, the message.
std::string last_complaint(std::string_view output) {
  std::string line(sys::split(sys::trim(output), '\n').back());
  constexpr std::string_view kMessage = " msg=\"";
  if (const std::size_t start = line.find(kMessage); start != std::string::npos && line.ends_with('"')) {
    line.pop_back();
    line.erase(0, start + kMessage.size());
    boost::replace_all(line, "\\n", " ");
    std::erase(line, '\\');
  }
  return line.substr(0, 2 * kKiB);
}

}  // namespace

ImageReader::ImageReader(Loop& loop, ImageSource source, bool verifies_tls, fs::path scratch)
    : loop_(loop),
      source_(std::move(source)),
      verifies_tls_(verifies_tls),
      scratch_(std::move(scratch)),
      copies_(scratch_ / "blobs") {}

Task<model::ImageBlobs> ImageReader::read(const BlobHandler& handle) {
  if (!sys::find_program("skopeo"))
    throw Error(ErrorKind::failed_precondition, "skopeo is not installed (sudo apt-get install skopeo)");
  if (source_.transport == "oci") co_return co_await read_in_place(handle);
  Task<> copying = fs::is_regular_file(source_.path) ? copy_archive() : copy(source_.transport, source_.path);
  co_await sys::race(std::move(copying), watch_copies(handle));
  look_at_copies(handle);
  const std::string manifest = sys::read_file(copies_ / "manifest.json");
  if (sys::parse_json(manifest).as_object().contains("fsLayers"))
    throw Error(ErrorKind::invalid, "its manifest is of Docker's obsolete schema 1");
  co_return control::parse_image_manifest(manifest);
}

// A layout's blobs are files already, and the server checks each, so skopeo only says which they are.
Task<model::ImageBlobs> ImageReader::read_in_place(const BlobHandler& handle) {
  const std::vector<std::string> for_config{"inspect", "--config", "--raw"};
  const std::vector<std::string> for_layers{"inspect"};
  const fs::path config_file = scratch_ / "config";
  const fs::path layers_file = scratch_ / "layers";
  co_await sys::together(run_skopeo(for_config, source_.transport, source_.path, config_file),
                         run_skopeo(for_layers, source_.transport, source_.path, layers_file));
  const std::string config = sys::read_file(config_file);
  control::parse_image_config(config);
  const model::ImageBlobs image{"sha256:" + sys::sha256_hex(config),
                                sys::decode<InspectedImage>(sys::read_file(layers_file)).Layers};
  model::validate(image);
  handle(image.config, config_file);
  for (const std::string& digest : image.layers) {
    const fs::path file = source_.path / "blobs" / boost::replace_first_copy(digest, ":", "/");
    if (!fs::is_regular_file(file))
      throw Error(ErrorKind::invalid, "it is damaged: the blob {} is missing", digest);
    handle(digest, file);
  }
  co_return image;
}

Task<> ImageReader::copy_archive() {
  fs::path archive = source_.path;
  // Debian 12's skopeo garbles an archive that is in gzip.
  if (is_gzipped(archive)) {
    archive = scratch_ / "archive.tar";
    const std::vector<std::string> gunzip{"gzip", "--decompress", "--stdout", "--force",
                                          std::string(kInheritedSource)};
    co_await run(gunzip, source_.path, archive);
  }
  if (!source_.transport.empty()) co_return co_await copy(source_.transport, archive);
  try {
    co_return co_await copy("docker-archive", archive);
  } catch (const Error& error) {
    if (!std::string_view(error.what()).ends_with("manifest.json: file does not exist")) throw;
  }
  co_await copy("oci-archive", archive);
}

Task<> ImageReader::copy(std::string transport, fs::path path) {
  std::vector<std::string> arguments{"copy", "--remove-signatures", "--retry-times=2"};
  if (!verifies_tls_) arguments.emplace_back("--src-tls-verify=false");
  return run_skopeo(std::move(arguments), std::move(transport), std::move(path), "/dev/null");
}

Task<> ImageReader::watch_copies(const BlobHandler& handle) {
  for (;;) {
    co_await sys::sleep_until(after(kLookInterval));
    look_at_copies(handle);
  }
}

// A blob gets its digest as its name once it is whole.
void ImageReader::look_at_copies(const BlobHandler& handle) {
  bytes_copied_ = 0;
  std::error_code gone;
  for (const fs::path& file : fs::directory_iterator(copies_, gone)) {
    const std::uint64_t size = fs::file_size(file, gone);
    if (!gone) bytes_copied_ += size;
    if (const std::string digest = "sha256:" + file.filename().native(); model::is_digest(digest))
      handle(digest, file);
  }
}

Task<> ImageReader::run_skopeo(std::vector<std::string> arguments, std::string transport, fs::path path,
                               fs::path output) {
  std::vector<std::string> argv{"skopeo", "--override-os=linux", "--override-arch=amd64",
                                "--tmpdir=" + scratch_.native()};
  argv.insert(argv.end(), arguments.begin(), arguments.end());
  if (path.empty()) {
    argv.push_back(transport + (transport == "docker" ? "://" : ":") + source_.name);
  } else {
    argv.push_back(
        fmt::format("{}:{}{}{}", transport, kInheritedSource, source_.name.empty() ? "" : ":", source_.name));
  }
  if (arguments.at(0) == "copy") argv.push_back("dir:" + copies_.native());
  return run(std::move(argv), std::move(path), std::move(output));
}

Task<> ImageReader::run(std::vector<std::string> argv, fs::path input, fs::path output) {
  const sys::Fd source = input.empty() ? sys::Fd() : sys::open_file(input, O_RDONLY);
  const sys::Fd result = sys::open_file(output, O_WRONLY | O_CREAT);
  sys::Pipe complaints = sys::make_pipe();
  const std::vector<int> fds{-1, result.get(), complaints.writer.get(), source.get()};
  sys::Process process = sys::spawn(argv, fds);
  complaints.writer = {};
  sys::Stream stream(loop_, std::move(complaints.reader));
  std::string said;
  for (std::size_t count = 1; count > 0;) {
    count = co_await stream.read(said, kUntilCancelled);
    said.erase(0, said.size() - std::min(said.size(), kComplaintKept));
  }
  const std::optional<sys::ExitStatus> status = co_await process.wait(kUntilCancelled);
  if (status.value().success()) co_return;
  const std::string words =
      boost::replace_all_copy(last_complaint(said), kInheritedSource, source_.path.native());
  throw explain(words.empty() ? argv[0] + " " + status->describe() : words);
}

Error ImageReader::explain(std::string_view words) const {
  // Each phrase has a space or a slash, so that none is found in an image's name by chance.
  const auto says = [lower = sys::to_lower(words)](std::string_view phrases) {
    const auto occurs = [&](std::string_view phrase) { return lower.find(phrase) != std::string::npos; };
    return std::ranges::any_of(sys::split(phrases, '|'), occurs);
  };
  std::string cause = "it cannot be read";
  if (says("no space left")) {
    cause = "there is no room for it in " + scratch_.parent_path().native();
  } else if (says("no image found in")) {
    cause = "it has no variant for linux/amd64, which sandboxes run";
  } else if (source_.transport == "docker" &&
             says("unauthorized: |denied: |authentication required|invalid username/password|403 forbidden|"
                  "403 (forbidden)|401 (unauthorized)")) {
    cause = fmt::format("the registry wants another login (`skopeo login {}`), or has no such image",
                        source_.name.substr(0, source_.name.find('/')));
  } else if (says(" x509: |http response to https")) {
    cause = "the registry's TLS is not trusted (`paddock template import` takes --tls-verify=false)";
  } else if (says("dial tcp")) {
    cause = "the registry cannot be reached";
  } else if (says("more than one image|unexpected tar manifest.json")) {
    cause = "it holds several images (name one, as in ./PATH:NAME)";
  } else if (says("manifest unknown|name unknown|not found|no such image|statuscode: 404|no descriptor "
                  "found")) {
    cause = "there is no such image";
  } else if (says("digest did not match|does not match|size mismatch") ||
             (!source_.path.empty() && says("unexpected eof|unexpected end|archive/tar|gzip: |no such file|"
                                            "does not exist|invalid character"))) {
    cause = "it is damaged, or is no image";
  }
  return {ErrorKind::failed_precondition, "{}: {}", cause, words};
}

}  // namespace paddock::cli
