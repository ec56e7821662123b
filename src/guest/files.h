#pragma once

#include "guest/accounts.h"
#include "guest/jobs.h"
#include "guest/replays.h"

namespace paddock::guest {

// Carries out one request, with that account's rights.
void work_on_files(Job& job, const Account& account, const model::FileRequest& request, Replays& replays);

}  // namespace paddock::guest
