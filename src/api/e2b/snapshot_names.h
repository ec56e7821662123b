#pragma once

#include "api/call.h"

// To E2B a snapshot is a template. One that it has named has the label "NAME:TAG", and the newest with a
// label is what that names.
namespace paddock::api::e2b {

// From "[NAMESPACE/]NAME[:TAG]". Empty if that is malformed.
std::optional<std::string> snapshot_label_for(std::string_view name);

// These take a snapshot's id too.
Task<std::optional<model::Snapshot>> find_snapshot_named(const Call& call, std::string name);
// With no tag, a name stands for all its tags. False if there was none.
Task<bool> remove_snapshots_named(const Call& call, std::string name);
store::SnapshotQuery snapshots_named(const Call& call, std::string_view name);
std::optional<std::string> snapshot_id_in(std::string_view name);

}  // namespace paddock::api::e2b
