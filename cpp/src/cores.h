// Counts the cores that this process may use. yolo_deploy/core/cpu.py follows the same rules.
#pragma once

#include <sched.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

namespace yolo_deploy::detail {

// Returns one control group's CPU quota in whole cores. Version 2 of control groups has one file,
// and version 1 has two. With no quota, the first number is "max" or -1.
inline long long quota_in(const std::filesystem::path& group) {
    long long quota = 0, period = 0;
    if (!(std::ifstream{group / "cpu.max"} >> quota >> period)) {
        std::ifstream{group / "cpu.cfs_quota_us"} >> quota;
        std::ifstream{group / "cpu.cfs_period_us"} >> period;
    }
    return quota > 0 && period > 0 ? (quota - 1) / period + 1 : INT_MAX;
}

// Returns the lowest quota of the control groups that hold this process, rounded up to whole cores.
inline int cpu_quota(const std::filesystem::path& root) {
    long long lowest = INT_MAX;
    std::ifstream membership{root / "proc/self/cgroup"};
    for (std::string number, controllers, group; std::getline(membership, number, ':') &&
                                                 std::getline(membership, controllers, ':') &&
                                                 std::getline(membership, group);) {
        const bool is_version_1 = !controllers.empty();
        if (is_version_1 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
        auto folder = root / "sys/fs/cgroup" / (is_version_1 ? "cpu" : "");
        lowest = std::min(lowest, quota_in(folder));
        for (const auto& part : std::filesystem::path{group}.relative_path())
            lowest = std::min(lowest, quota_in(folder /= part));
    }
    return static_cast<int>(lowest);
}

// Returns the number of cores that this process may use, or zero if it may use them all.
inline int allowed_cores() {
    const int all = static_cast<int>(std::thread::hardware_concurrency());
    int allowed = std::min(all, cpu_quota("/"));
#ifdef __linux__
    if (cpu_set_t pinned; sched_getaffinity(0, sizeof pinned, &pinned) == 0)
        allowed = std::min(allowed, CPU_COUNT(&pinned));
#endif
    return allowed == all ? 0 : allowed;
}

}  // namespace yolo_deploy::detail
