#include "egress/selftest.h"

#include <csignal>

#include "cli/commands.h"
#include "cli/lifecycle.h"
#include "cli/requirements.h"
#include "image/built_in.h"
#include "model/template.h"
#include "sys/ids.h"

namespace paddock::cli {
namespace {

// The test has no way out, so what needs the network comes first.
Task<> get_template(Context& context) {
  sys::Workers workers(1);
  const image::Progress progress = [&context](std::string_view text) { context.show_progress(text); };
  co_await image::get_built_in(context.loop, workers, context.paths.cache, model::kBaseTemplate, progress);
  context.end_progress();
}

Task<> wait_for_end(sys::Process& process) { co_await process.wait(kUntilCancelled); }

}  // namespace

Task<int> execute(Context& context, EgressSelftest options) {
  const Config config = Config::load(context.paths);
  require_usable_host(context.paths);
  for (const char* program : {"python3", "openssl"}) {
    if (!sys::find_program(program))
      throw Error(ErrorKind::failed_precondition, "the self-test needs {0}: sudo apt-get install {0}",
                  program);
  }
  if (const int code = co_await interruptibly(context, get_template(context)); code != 0) co_return code;

  const sys::TemporaryFolder folder(context.paths.home / ("selftest-" + sys::random_hex(4)));
  egress::unpack_selftest(folder.path() / "code");
  std::vector<std::string> argv{"python3",           "-BEs",     folder.path() / "code", "--paddock",
                                sys::own_program(),  "--folder", folder.path(),          "--cache",
                                context.paths.cache, "--engine", config.engine};
  if (options.json) argv.emplace_back("--json");
  argv.emplace_back("--");
  argv.insert(argv.end(), options.cases.begin(), options.cases.end());
  const std::vector<int> fds{-1, STDOUT_FILENO, STDERR_FILENO};
  sys::Process test = sys::spawn(argv, fds);
  const int interrupted = co_await interruptibly(context, wait_for_end(test));
  test.signal(SIGTERM);
  const std::optional<sys::ExitStatus> status = co_await test.wait(after(1min));
  if (interrupted != 0) co_return interrupted;
  co_return status.value().signal == 0 ? status->code : kOwnFailure;
}

}  // namespace paddock::cli
