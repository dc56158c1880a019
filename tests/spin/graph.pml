/* Two services, written from the documented rules and sharing nothing with the lab.
 *
 * A sender makes SENDS requests of a shop, under one key. The shop may write an order, and may call
 * a bank, which makes a charge. The lab searches each handler by itself, but here they run
 * together. One run picks every case in turn, and prints each harm that it can reach. */

#ifndef SENDS
#define SENDS 2
#endif

/* With 1, the shop undoes its call before it throws. With 2, that undo can also land late. */
#ifndef UNDO
#define UNDO 0
#endif

#define NOTE(effect, harm) c_code { \
  printf("FOUND %d %d %d %d %d %s %s\n", now.layout, now.design[0], now.design[1], now.key, \
         now.threat, effect, harm); }

/* The choices, in the order in which the test lists them. */
#define NO_DESIGN 0
#define CACHE 1
#define LEDGER 2
#define SEEN_SET 3
#define REDIS_LOCK 4
#define UNIQUE_ROW 5
#define OUTSIDE_CALL 6
#define STORED_ERRORS 7
#define RECONCILE 8
#define FENCED 9
#define RELEASE_ANY 10
#define HOLD_AND_RELEASE 11

#define CRASH 1
#define ERROR 2
#define SLOW 3
#define EXPIRY 4
#define RESET 5

#define FORWARDED 0
#define PER_CALL 1

#define WRITE 1
#define CALL 2
#define SAVE_PLACE 3
#define COMMIT 4
#define ANSWER 5

#define SHOP 0
#define BANK 1
#define NOBODY 255

byte layout, key, threat;
byte design[2];
byte plan[10];  /* five steps for each service */
bool writes_order, calls_bank;

/* Each service has one record. A request with a key of its own never meets it, unless the design
 * files by operation, as a ledger does. */
byte holder[2], place[2];
bool done[2], done_badly[2], overdue[2];
byte times[2];
bool told_done;
bool failed_after_call;
byte undos_in_flight;
byte running;
bool alive[2 * SENDS];
bool sent[SENDS];
byte heard[SENDS];  /* by each of the shop's requests: 1 for success, and 2 for failure */

#define IS(name) (design[at] == name)
#define KEYED (!IS(NO_DESIGN) && (at == SHOP || key == FORWARDED || IS(LEDGER)))
#define KEEPS_PLACE (KEYED || IS(NO_DESIGN))
#define OWNS (holder[at] == me && !done[at])
#define ROLLS_BACK (IS(UNIQUE_ROW) || IS(OUTSIDE_CALL))
#define LOOKS (IS(RECONCILE) || IS(FENCED))
#define HAS_LEASE (IS(REDIS_LOCK) || LOOKS)
#define DELETES_ANY (IS(RELEASE_ANY) || IS(HOLD_AND_RELEASE))
#define STEP plan[5 * at + next]
#define ALL_DONE ((!writes_order || times[SHOP] > 0) && (!calls_bank || times[BANK] > 0))

inline wipe() { holder[at] = NOBODY; done[at] = false; done_badly[at] = false; overdue[at] = false }
inline finish(badly) { wipe(); done[at] = true; done_badly[at] = badly; place[at] = 0 }

inline cause() {
  if
  :: times[at] > 0 && at == SHOP -> NOTE("order", "duplicate")
  :: times[at] > 0 && at == BANK -> NOTE("charge", "duplicate"); times[at] = (UNDO -> 2 : 1)
  :: else -> times[at] = 1
  fi
}

inline leave(is_success) {
  if
  :: at == SHOP -> told_done = told_done || is_success
  :: at == BANK && heard[me - SENDS] == 0 -> heard[me - SENDS] = (is_success -> 1 : 2)
  :: else
  fi;
  failed_after_call = failed_after_call || (owes_undo && !is_success);
  alive[me] = false;
  running--;
  next = 0; pending = false; committed = false; skips_write = false; skips_call = false;
  owes_undo = false; undoing = false
}

inline die() { if :: KEYED && OWNS && ROLLS_BACK -> wipe() :: else fi; leave(false) }

inline throw() {
  if
  :: KEYED && !committed ->
    if
    :: OWNS && (ROLLS_BACK || IS(REDIS_LOCK)) -> wipe()
    :: DELETES_ANY && !done[at] -> wipe()
    :: IS(STORED_ERRORS) -> finish(true)
    :: else
    fi
  :: else
  fi;
  leave(false)
}

inline fail() { if :: owes_undo -> undoing = true :: else -> throw() fi }

inline refund() { if :: times[BANK] > 0 -> times[BANK]-- :: else fi }

inline arrive() {
  alive[me] = true;
  if :: KEYED && overdue[at] && LOOKS && ALL_DONE -> finish(false) :: else fi;
  if :: KEYED && IS(HOLD_AND_RELEASE) && !done[at] -> wipe() :: else fi;
  if
  :: KEYED && done[at] -> leave(!done_badly[at])
  :: KEYED && !done[at] && holder[at] != NOBODY && !overdue[at] ->
    if
    :: IS(RELEASE_ANY) -> wipe()
    :: !IS(RELEASE_ANY) && !IS(SEEN_SET) && !HAS_LEASE && !alive[holder[at]] ->
      if :: at == SHOP && writes_order -> NOTE("order", "stuck") :: else fi;
      if :: calls_bank -> NOTE("charge", "stuck") :: else fi
    :: else
    fi;
    leave(IS(SEEN_SET))
  :: else ->
    if
    :: IS(NO_DESIGN) -> next = place[at]
    :: KEYED ->
      skips_write = overdue[at] && LOOKS && times[SHOP] > 0;
      skips_call = overdue[at] && LOOKS && times[BANK] > 0;
      next = place[at];
      if :: !IS(CACHE) -> holder[at] = me; overdue[at] = false :: else fi
    :: else
    fi
  fi
}

inline save() { if :: pending -> cause(); pending = false :: else fi }

inline take_step() {
  if
  :: STEP == ANSWER -> leave(true)
  :: STEP != ANSWER && KEYED && IS(FENCED) && !committed && !OWNS -> leave(false)
  :: else ->
    if
    :: STEP == WRITE && skips_write
    :: STEP == WRITE && !skips_write ->
      if :: KEYED && IS(UNIQUE_ROW) && !committed -> pending = true :: else -> cause() fi
    :: STEP == CALL && skips_call
    :: STEP == CALL && !skips_call ->
      waits = true;
      owes_undo = (UNDO > 0);
      if
      :: running++; sent[me] = true
      :: skip  /* the request is lost */
      fi
    :: STEP == SAVE_PLACE -> save(); if :: KEEPS_PLACE && !done[at] -> place[at] = next + 1 :: else fi
    :: STEP == COMMIT -> save(); committed = true; if :: KEYED -> finish(false) :: else fi
    fi;
    next++
  fi
}

proctype request(byte at; byte me) {
  byte next;
  bool pending, committed, skips_write, skips_call, waits, owes_undo, undoing;
  atomic {
    (at == SHOP || sent[(at == SHOP -> 0 : me - SENDS)]);
    if :: at == SHOP -> running++ :: else fi;
    arrive();
    /* Requests are alike, so each starts the next. */
    if :: at == SHOP && me + 1 < SENDS -> run request(SHOP, me + 1) :: else fi
  };
  do
  :: atomic { alive[me] && !waits && !undoing -> take_step() }
  :: atomic { alive[me] && waits && heard[me] == 1 -> waits = false }
  :: atomic { alive[me] && waits -> waits = false; heard[me] = 2; fail() }
  :: atomic { alive[me] && threat == CRASH -> waits = false; die() }
  :: atomic { alive[me] && threat == ERROR && !waits && !undoing -> fail() }
  :: atomic { undoing -> if :: refund() :: skip fi; throw() }
  :: atomic { undoing && UNDO == 2 -> undos_in_flight++; throw() }
  :: atomic { undoing && threat == CRASH -> undos_in_flight++; die() }
  od
}

proctype clock(byte at) {
  do
  :: atomic {
       HAS_LEASE && holder[at] != NOBODY && !overdue[at] && (threat == SLOW || !alive[holder[at]]) ->
       overdue[at] = true
     }
  :: atomic { threat == EXPIRY -> place[at] = 0; if :: done[at] -> wipe() :: else fi }
  :: atomic { at == BANK && undos_in_flight > 0 -> undos_in_flight--; refund() }
  :: atomic { at == BANK && failed_after_call && times[at] > 0 -> NOTE("charge", "left_standing") }
  :: atomic { threat == RESET -> place[at] = 0; wipe() }
  :: atomic {
       running == 0 && told_done && times[at] == 0 ->
       if
       :: at == SHOP && writes_order -> NOTE("order", "lost_work")
       :: at == BANK && calls_bank -> NOTE("charge", "lost_work")
       :: else
       fi
     }
  od
}

inline steps(a, b, c, d, e) { plan[0] = a; plan[1] = b; plan[2] = c; plan[3] = d; plan[4] = e }

init {
  byte choice;
  atomic {
    select(layout : 0 .. 7);
    UNDO == 0 || layout >= 3;  /* only a call can be undone */
    if
    :: layout == 0 -> steps(WRITE, COMMIT, ANSWER, 0, 0)
    :: layout == 1 -> steps(COMMIT, WRITE, ANSWER, 0, 0)
    :: layout == 2 -> steps(WRITE, SAVE_PLACE, COMMIT, ANSWER, 0)
    :: layout == 3 -> steps(CALL, COMMIT, ANSWER, 0, 0)
    :: layout == 4 -> steps(WRITE, COMMIT, CALL, ANSWER, 0)
    :: layout == 5 -> steps(WRITE, CALL, COMMIT, ANSWER, 0)
    :: layout == 6 -> steps(WRITE, SAVE_PLACE, CALL, COMMIT, ANSWER)
    :: layout == 7 -> steps(CALL, SAVE_PLACE, COMMIT, ANSWER, 0)
    fi;
    plan[5] = WRITE; plan[6] = COMMIT; plan[7] = ANSWER;
    writes_order = (layout != 3 && layout != 7);
    calls_bank = (layout >= 3);
    select(choice : 0 .. 11); design[SHOP] = choice;
    select(threat : 0 .. 5);
    holder[SHOP] = NOBODY; holder[BANK] = NOBODY;
    if
    :: calls_bank ->
      select(choice : 0 .. 5); design[BANK] = choice;
      select(key : 0 .. 1);
      for (choice : 0 .. SENDS - 1) { run request(BANK, SENDS + choice) }
    :: else
    fi;
    choice = 0;
    run clock(SHOP); run clock(BANK); run request(SHOP, 0)
  }
}
