// Captures a running VM and starts clones from it, on a real engine. No API reaches this yet, so
// tests/vm/test_engine.py runs this program, with the engine in config.toml.

#include <csignal>
#include <list>

#include <gtest/gtest.h>

#include "cli/stack.h"
#include "jail/jail.h"

namespace paddock::test {
namespace {

// Adds up the numbers that it is sent, in its memory alone.
constexpr const char* kAdder = "sum=0; while read n; do sum=$((sum + n)); echo $sum; done";

class Adder {
 public:
  explicit Adder(node::Vm& vm) : vm_(vm) {}

  Task<> attach(std::uint64_t after_seq) {
    model::AttachRequest request{.process_id = "adder", .start = {}, .after_seq = after_seq};
    request.start.emplace().argv = {"sh", "-c", kAdder};
    request.start->open_stdin = true;
    events_ = co_await vm_.agent()->attach(std::move(request));
    co_await events_->next(after(5min));
  }

  Task<std::string> add(int number) {
    model::InputRequest request{.process_id = "adder"};
    co_await vm_.agent()->write_input(std::move(request), fmt::format("{}\n", number));
    const std::optional<model::ProcessEvent> event = co_await events_->next(after(5min));
    co_return std::get<model::OutputChunk>(event.value()).data;
  }

 private:
  node::Vm& vm_;
  std::unique_ptr<model::ProcessStream> events_;
};

Task<std::string> shell(node::Vm& vm, const char* script) {
  return vm.agent()->run({"sh", "-c", script}, after(5min));
}

sys::Fd sealed_copy(const sys::Fd& file) {
  sys::Fd copy = sys::make_memory_file("memory");
  sys::copy_sparse(file.get(), copy.get());
  sys::seal(copy);
  return copy;
}

// `memory` gathers the changes of every capture, on top of the template's.
Task<> clone(node::Vm& parent, const sys::Fd& memory, node::Vm& child) {
  const auto snapshot = std::make_shared<node::BootSnapshot>();
  snapshot->image = parent.snapshot()->image;
  snapshot->size = parent.snapshot()->size;
  snapshot->memory.devices = sys::make_memory_file("devices");
  snapshot->scratch_disk = sys::make_memory_file("disk");
  co_await parent.capture(memory, snapshot->memory.devices, snapshot->scratch_disk);
  sys::seal(snapshot->memory.devices);
  snapshot->memory.memory = sealed_copy(memory);
  co_await child.restore(snapshot);
}

Task<> clone_twice(node::Host& host, node::Templates& templates, std::list<node::Vm>& vms,
                   std::vector<std::string>& seen) {
  node::Vm& parent = vms.emplace_back(host);
  const model::Size size;
  co_await templates.restore(parent, size);
  const sys::Fd memory = sys::make_memory_file("memory");
  sys::copy_sparse(parent.snapshot()->memory.memory.get(), memory.get());
  Adder in_parent(parent);
  co_await in_parent.attach(0);

  for (std::uint64_t round = 1; round <= 2; ++round) {
    seen.push_back(co_await in_parent.add(1));
    co_await shell(parent, "echo parent >>synced; sync synced; echo parent >>unsynced");
    node::Vm& child = vms.emplace_back(host);
    co_await clone(parent, memory, child);

    Adder in_child(child);
    co_await in_child.attach(round);
    seen.push_back(co_await in_child.add(100));
    seen.push_back(co_await shell(child,
                                  "echo child >>synced; sync; echo 3 | sudo tee /proc/sys/vm/drop_caches "
                                  ">/dev/null; echo $(cat synced unsynced)"));
  }
  seen.push_back(co_await in_parent.add(1));  // Over the stream that it had before both captures.
  seen.push_back(co_await shell(parent, "echo $(cat synced)"));
}

Task<> destroy_all(std::list<node::Vm>& vms, node::Templates& templates) {
  for (node::Vm& vm : vms) co_await vm.destroy();
  co_await templates.stop();
}

TEST(Capture, ClonesCarryOnFromTheMomentOfCaptureAndShareNothingLater) {
  cli::Context context;
  context.paths = cli::Paths::from_environment();
  const cli::Config config = cli::Config::load(context.paths);
  cli::Platform platform;
  sys::run(context.loop, platform.discover(context, config, context.paths.home));
  sys::make_private_directory(platform.settings.machines_folder);
  node::Host host{context.loop, platform.workers, *platform.choice.engine, platform.settings};
  node::Templates templates(host);
  std::list<node::Vm> vms;
  std::vector<std::string> seen;
  sys::run(context.loop, sys::finally(clone_twice(host, templates, vms, seen), destroy_all(vms, templates)));
  EXPECT_EQ(seen,
            (std::vector<std::string>{"1\n", "101\n", "parent child parent\n", "2\n", "102\n",
                                      "parent parent child parent parent\n", "3\n", "parent parent\n"}));
}

}  // namespace
}  // namespace paddock::test

int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == paddock::jail::kHelperCommand) return paddock::jail::helper_main();
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
