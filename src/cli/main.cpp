#include "egress/gateway/main.h"

#include <sys/resource.h>

#include <clocale>
#include <csignal>

#include "cli/commands.h"
#include "cli/local_terminal.h"
#include "egress/tap.h"
#include "image/convert.h"
#include "jail/jail.h"
#include "sys/log.h"
#include "volume/main.h"

namespace paddock::cli {
namespace {

void prepare_process() {
  // A closed standard stream would otherwise lend its number to the next file opened.
  while (true) {
    sys::Fd null(::open("/dev/null", O_RDWR));
    if (!null || null.get() > STDERR_FILENO) break;
    null.release();
  }
  for (const int signal : {SIGPIPE, SIGTTIN}) static_cast<void>(std::signal(signal, SIG_IGN));
  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
  TerminalChanges::hold_signals();
  static_cast<void>(std::setlocale(LC_CTYPE, "C.UTF-8"));  // For the file names in archives.
  rlimit open_files{};
  ::getrlimit(RLIMIT_NOFILE, &open_files);
  open_files.rlim_cur = open_files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &open_files);
}

Task<int> execute(Context& /*context*/, Exit exit) { co_return exit.code; }

Task<> dispatch(Context& context, Invocation invocation, int& code) {
  Task<int> command =
      std::visit([&](auto& options) { return execute(context, std::move(options)); }, invocation);
  code = co_await std::move(command);
}

}  // namespace
}  // namespace paddock::cli

int main(int argc, char** argv) {
  namespace cli = paddock::cli;
  if (argc == 2 && argv[1] == paddock::jail::kHelperCommand) return paddock::jail::helper_main();
  if (argc == 2 && argv[1] == paddock::egress::kTapCommand) return paddock::egress::tap_helper_main();
  if (argc == 2 && argv[1] == paddock::egress::kGatewayCommand) return paddock::egress::gateway_main();
  if (argc == 3 && argv[1] == paddock::volume::kServerCommand) return paddock::volume::server_main(argv[2]);
  if (argc == 3 && argv[1] == paddock::image::kConverterCommand)
    return paddock::image::converter_main(argv[2]);

  int code = cli::kOwnFailure;
  std::optional<cli::Context> context;
  try {
    cli::prepare_process();
    cli::Invocation invocation = cli::parse_arguments(argc, argv);
    if (const auto* exit = std::get_if<cli::Exit>(&invocation)) return exit->code;
    context.emplace().paths = cli::Paths::from_environment();
    paddock::sys::run(context->loop, cli::dispatch(*context, std::move(invocation), code));
  } catch (const std::exception& error) {
    if (context) context->end_progress();
    const auto* ours = dynamic_cast<const paddock::Error*>(&error);
    const bool reader_left = ours != nullptr && ours->cause() == EPIPE;
    if (!reader_left) cli::tell(error.what());
    code = reader_left ? 128 + SIGPIPE : cli::kOwnFailure;
  }
  paddock::log::flush();
  std::_Exit(code);  // A thread may still be waiting for stdin.
}
