#include "node/skopeo.h"

#include <sys/socket.h>

#include <boost/algorithm/string/replace.hpp>

#include "egress/tap.h"
#include "sys/crypto.h"
#include "sys/text.h"

namespace paddock::node {
namespace {

enum : std::uint8_t { kSkopeoStartFd = jail::kFirstFd, kSkopeoLoginFd, kSkopeoRootsFd, kSkopeoAnswerFd };

constexpr const char* kSkopeoProgram = "/skopeo";
constexpr const char* kSkopeoOutputFolder = "/image";
constexpr Duration kManifestPatience = 3min;
constexpr std::uint64_t kMaxManifestSize = 4 * kMiB;
constexpr std::size_t kMaxRegistryLogin = 32 * kKiB;  // Some clouds' tokens are long.
constexpr std::size_t kSkopeoOutputKept = 128 * kKiB;

// It can make plain files and nothing else: no link, folder or device, no process and no Unix socket.
std::vector<jail::Syscall> skopeo_syscalls() {
  std::vector<jail::Syscall> calls = jail::allow(
      "connect getpeername getsockname getsockopt setsockopt shutdown recvfrom sendto epoll_pwait2 getrlimit "
      "setrlimit mincore fchmod renameat unlinkat");
  calls.push_back({.name = "socket", .mask = UINT32_MAX, .value = AF_INET});
  calls.push_back({.name = "fsync", .pretend = true});  // No build outlives a crash.
  return calls;
}

std::string inherited_file(int fd) { return fmt::format("/proc/self/fd/{}", fd); }

jail::Spec skopeo_spec(const std::vector<std::string>& arguments, std::uint64_t max_file_size) {
  // With no /etc/resolv.conf it asks loopback, where the gateway answers as it does at every address.
  jail::Spec spec{.argv = {kSkopeoProgram, "--insecure-policy"},  // That is about signatures, and not TLS.
                  .syscalls = skopeo_syscalls(),
                  .max_file_size = max_file_size,
                  .pid_file = "/dev/null",
                  .dies_with_caller = true,
                  .environment = {"HOME=/", "GODEBUG=netdns=go", "GOMAXPROCS=4",
                                  "SSL_CERT_FILE=" + inherited_file(kSkopeoRootsFd),
                                  "REGISTRY_AUTH_FILE=" + inherited_file(kSkopeoLoginFd)},
                  .low_priority = true,
                  .start_fd = kSkopeoStartFd};
  spec.argv.insert(spec.argv.end(), arguments.begin(), arguments.end());
  return spec;
}

sys::Process launch_skopeo(jail::Spec& spec, const sys::Fd& output, const std::vector<int>& fds) {
  const std::optional<fs::path> program = sys::find_program("skopeo");
  if (!program) {
    throw Error(ErrorKind::failed_precondition,
                "the server cannot pull images: skopeo is not installed (sudo apt-get install skopeo)")
        .with("reason", "skopeo_missing");
  }
  const std::vector<jail::Mount> libraries = jail::system_libraries();
  spec.mounts.insert(spec.mounts.end(), libraries.begin(), libraries.end());
  spec.mounts.push_back({fs::canonical(*program), kSkopeoProgram, jail::Access::execute});
  return jail::launch(spec, output.get(), fds);
}

// The message of its last line, which is `time="..." level=fatal msg="..."`, quoted several times over.
std::string last_words_of_skopeo(std::string_view output) {
  std::string_view line = sys::split(sys::trim(output), '\n').back();
  constexpr std::string_view kMessage = " msg=\"";
  if (const std::size_t start = line.find(kMessage); start != std::string_view::npos && line.ends_with('"')) {
    line.remove_prefix(start + kMessage.size());
    line = line.substr(0, line.size() - 1);
  }
  // It begins by naming the image, as our own message does.
  if (const std::size_t named = line.find(": ", line.find("docker://")); named != std::string_view::npos)
    line.remove_prefix(named + 2);
  return std::string(line);
}

}  // namespace

Skopeo::Skopeo(Host& host, egress::Gateways& gateways, const RegistryVisit& visit)
    : host_(host), gateways_(gateways), visit_(visit), image_(ImageReference::parse(visit.image.reference)) {
  const std::string user = visit.image.username.value_or("");
  const std::string password = visit.image.password.value_or("");
  if (user.empty() && password.empty()) return;
  if (user.empty() || password.empty() || user.find(':') != std::string::npos ||
      user.size() + password.size() > kMaxRegistryLogin) {
    throw failure(ErrorKind::invalid, "invalid_login",
                  "a login needs a user name without `:` and a password, of 32 KiB at most");
  }
  sys::append_base64(login_, user + ":" + password);
}

Error Skopeo::failure(ErrorKind kind, std::string_view reason, std::string_view cause) const {
  return Error(kind, "cannot pull {}: {}", image_.text(), cause).with("reason", std::string(reason));
}

Task<std::string> Skopeo::read_manifest(ImageReference image) {
  jail::Spec spec =
      skopeo_spec({"inspect", "--raw", "--tls-verify=true", "docker://" + image.text()}, kMaxManifestSize);
  spec.stdout_fd = kSkopeoAnswerFd;
  const sys::Fd answer = sys::make_memory_file("manifest");
  co_await run(std::move(spec), answer.get(), after(kManifestPatience));
  std::string manifest = sys::read_file(sys::path_of(answer));
  if (!image.digest.empty() && image.digest != "sha256:" + sys::sha256_hex(manifest))
    throw failure(ErrorKind::invalid, "image_damaged", "the registry's manifest is not " + image.digest);
  co_return manifest;
}

Task<> Skopeo::copy(ImageReference image, fs::path folder, std::uint64_t max_file_size, Deadline deadline) {
  jail::Spec spec =
      skopeo_spec({"copy", "--quiet", "--src-tls-verify=true", "--preserve-digests", "--remove-signatures",
                   "--retry-times=2", "docker://" + image.text(), fmt::format("dir:{}", kSkopeoOutputFolder)},
                  max_file_size);
  spec.mounts.push_back({folder, kSkopeoOutputFolder, jail::Access::write});
  co_await run(std::move(spec), -1, deadline);
}

Task<> Skopeo::run(jail::Spec spec, int answer, Deadline deadline) {
  json::object logins;
  if (!login_.empty()) logins[image_.registry].emplace_object()["auth"] = login_;
  const sys::Fd login = sys::make_sealed_file("login", json::serialize(json::object{{"auths", logins}}));
  const sys::Fd roots =
      sys::make_sealed_file("roots", gateways_.trusted_roots_pem() + "\n" + gateways_.authority_pem());
  const sys::Pipe start = sys::make_pipe();
  sys::Pipe output = sys::make_pipe();
  const std::vector<int> fds{start.reader.get(), login.get(), roots.get(), answer};
  sys::Process process = co_await host_.workers.run([&] { return launch_skopeo(spec, output.writer, fds); });
  output.writer = {};

  auto sockets = co_await egress::capture_traffic_of(host_.workers, process.copy_pidfd());
  gateways_.attach(visit_.tenant, {visit_.build_id, visit_.network}, std::move(sockets));
  const std::shared_ptr<void> while_attached(
      nullptr, [this](void*) { gateways_.detach(visit_.tenant, visit_.build_id); });
  sys::write_all(start.writer.get(), " ", "skopeo");

  std::string said;
  std::optional<sys::ExitStatus> status;
  try {
    sys::Stream stream(host_.loop, std::move(output.reader));
    for (bool open = true; open; co_await sys::yield()) {
      const std::size_t count = co_await stream.read(said, deadline);
      said.erase(0, said.size() - std::min(said.size(), kSkopeoOutputKept));
      open = count > 0 && Clock::now() < deadline;
    }
    status = co_await process.wait(deadline);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::timed_out) throw;
    throw failure(ErrorKind::timed_out, "registry_timed_out", "the registry took too long");
  }
  if (status.value().success()) co_return;
  co_await gateways_.sync(visit_.tenant);
  throw explain(said, *status);
}

Error Skopeo::explain(std::string_view output, const sys::ExitStatus& status) const {
  const auto quoted = [this](const std::string& text) {
    return sys::quote(boost::algorithm::replace_all_copy(without_password(text), "\"", "'"), kKiB);
  };
  // To skopeo a denied name merely does not exist. The gateway knows why.
  if (const auto refusal = gateways_.last_refusal(visit_.tenant, visit_.build_id)) {
    const std::string why = quoted(refusal->message);
    if (refusal->verdict == model::Verdict::error)
      return failure(ErrorKind::unavailable, "registry_unreachable", "a host cannot be reached: " + why);
    if (refusal->reason == model::Reason::private_address)
      return failure(ErrorKind::forbidden, "private_address", "it leads to a private address: " + why);
    return failure(ErrorKind::forbidden, "egress_denied", "the egress policy denies it: " + why);
  }

  const std::string words = last_words_of_skopeo(output);
  if (words.empty()) return failure(ErrorKind::unavailable, "pull_failed", "skopeo " + status.describe());
  // Each phrase has a space, so that none is found in an image's name.
  const auto says = [lower = sys::to_lower(words)](std::string_view phrases) {
    const auto occurs = [&](std::string_view phrase) { return lower.find(phrase) != std::string::npos; };
    return std::ranges::any_of(sys::split(phrases, '|'), occurs);
  };
  const auto because = [&](ErrorKind kind, std::string_view reason, std::string_view cause) {
    return failure(kind, reason, fmt::format("{}: {}", cause, quoted(words)));
  };
  if (says("unauthorized: |denied: |authentication required|invalid username/password|403 (forbidden)|"
           "403 forbidden|401 (unauthorized)")) {
    return because(ErrorKind::forbidden, "login_refused",
                   login_.empty() ? "it needs a login, or there is no such image"
                                  : "the registry refused the login, or there is no such image");
  }
  if (says("manifest unknown|name unknown|not found|statuscode: 404"))
    return because(ErrorKind::not_found, "image_not_found", "there is no such image");
  if (says("digest did not match|does not match|size mismatch"))
    return because(ErrorKind::invalid, "image_damaged", "the image is damaged");
  if (says("file too large"))
    return because(ErrorKind::too_large, "image_too_large", "the registry sent more than it announced");
  if (says(" x509: ")) return because(ErrorKind::unavailable, "registry_untrusted", "TLS is not trusted");
  if (says("http response to https|look like a tls handshake"))
    return because(ErrorKind::unavailable, "registry_untrusted", "the registry does not speak TLS");
  return because(ErrorKind::unavailable, "pull_failed", "skopeo failed");
}

// A registry may repeat what it was sent. Backslashes go first, as each quoting adds some.
std::string Skopeo::without_password(std::string text) const {
  std::erase(text, '\\');
  for (std::string secret : {login_, visit_.image.password.value_or("")}) {
    std::erase(secret, '\\');
    if (!secret.empty()) boost::algorithm::replace_all(text, secret, "***");
  }
  return text;
}

}  // namespace paddock::node
