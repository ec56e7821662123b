#include "control/secret_sources.h"

#include <fcntl.h>

#include "model/network_rules.h"
#include "sys/process.h"

namespace paddock::control {
namespace {

constexpr Duration kSourcePatience = 30s;
constexpr std::size_t kMaxSourceBytes = 2 * model::kMaxSecretBytes;

std::optional<std::string> read_start_of(const fs::path& path) {
  const sys::Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file && errno == ENOENT) return std::nullopt;
  sys::check(file.get(), "open its file");
  std::string text(kMaxSourceBytes, '\0');
  text.resize(sys::try_read(file.get(), text).value_or(0));
  return text;
}

Task<std::string> output_of(Loop& loop, sys::Workers& workers, std::vector<std::string> argv) {
  sys::Pipe pipe = sys::make_pipe();
  // Its complaints go to the server's log, and not to the tenant.
  const std::vector<int> fds{-1, pipe.writer.get(), STDERR_FILENO};
  sys::Process process = co_await workers.run([&] { return sys::spawn(argv, fds); });
  pipe.writer = {};
  sys::Stream output(loop, std::move(pipe.reader));
  const Deadline deadline = after(kSourcePatience);
  std::string text;
  for (std::size_t count = 1; count > 0;) {
    count = co_await output.read(text, deadline);
    if (text.size() > kMaxSourceBytes) throw Error(ErrorKind::too_large, "its command prints too much");
  }
  const std::optional<sys::ExitStatus> status = co_await process.wait(deadline);
  if (!status.value().success()) throw Error(ErrorKind::unavailable, "its command {}", status->describe());
  co_return text;
}

}  // namespace

bool SecretSource::serves(const std::string& tenant) const {
  return std::ranges::find(tenants, tenant) != tenants.end();
}

bool SecretSource::answers_to(const std::string& asked_arn) const {
  return arn &&
         (arn->ends_with('*') ? asked_arn.starts_with(arn->substr(0, arn->size() - 1)) : asked_arn == *arn);
}

Task<std::optional<std::string>> read_source(Loop& loop, sys::Workers& workers, const SecretSource& source,
                                             const std::optional<std::string>& arn) {
  try {
    std::optional<std::string> text;
    if (source.file) {
      text = co_await workers.run([&] { return read_start_of(*source.file); });
    } else {
      std::vector<std::string> argv = source.command;
      if (arn && source.arn != arn) argv.push_back(*arn);
      text = co_await output_of(loop, workers, std::move(argv));
    }
    co_return text ? std::optional(model::clean_secret_value(*text)) : std::nullopt;
  } catch (const Error& error) {
    throw Error(ErrorKind::unavailable, "cannot read the operator's secret {}: {}", source.name,
                error.what());
  }
}

}  // namespace paddock::control
