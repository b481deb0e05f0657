// SPDX-License-Identifier: MIT
// Everything that a test needs, in one include.
#pragma once

#include "actor.h"
#include "child.h"
#include "fixture.h"
#include "probe.h"
#include "process.h"
#include "seccomp_filter.h"
#include "settings.h"
