/* The named designs under each threat, written from the rules and sharing nothing with the lab.
 * One run picks every design and threat in turn, and prints each violation that it can reach. */

#define NONE 255
#define NOTE(what) c_code { printf("FOUND %d %d %s\n", now.design, now.threat, what); }

byte design, threat;
bool by_operation, reserves, checks, expires, takes_over, reconciles, fences, two_steps;
bool releases, stores_errors, undoes_claim, undoes_effect, acknowledges, forwards;

/* Row 0 is alice's k1 or operation, row 1 her k2, and row 2 is bob's. */
byte holder[3];
bool finished[3], overdue[3], provider_saw[3];
byte row_amount[3], key_amount[3];
byte charges[2];
bool told_done[2], running[4];

inline charge() {
  if
  :: forwards && provider_saw[row] -> skip
  :: else ->
    provider_saw[row] = true;
    charges[payer]++;
    if :: charges[payer] > 1 -> NOTE("duplicate"); charges[payer] = 1 :: else fi
  fi
}

inline wipe() { holder[row] = NONE; finished[row] = false; overdue[row] = false }
inline take(done) {
  holder[row] = me; finished[row] = done; overdue[row] = false; row_amount[row] = amount
}

inline decide() {
  if
  :: checks && ((holder[row] != NONE && row_amount[row] != amount) ||
                (key_amount[key] != 0 && key_amount[key] != amount)) -> goes_on = false
  :: else ->
    if :: checks && by_operation -> key_amount[key] = amount :: else fi;
    if
    :: overdue[row] && reconciles && charges[payer] > 0 -> finished[row] = true; overdue[row] = false
    :: else
    fi;
    goes_on = (holder[row] == NONE || overdue[row]);
    if
    :: !goes_on && (finished[row] || acknowledges) ->
      if :: row_amount[row] != amount -> NOTE("wrong_replay") :: else fi;
      if :: !finished[row] -> told_done[payer] = true :: else fi
    :: else
    fi
  fi
}

inline end_badly() {
  if
  :: undoes_claim && holder[row] == me -> wipe()
  :: !undoes_claim && threat == 2 && stores_errors -> take(true)
  :: !undoes_claim && threat == 2 && releases && holder[row] == me && !finished[row] -> wipe()
  :: else
  fi;
  running[me] = false
}

proctype request(byte me; byte payer; byte key; byte amount) {
  byte row = (by_operation && key == 1 -> 0 : key);
  bool goes_on;
  atomic {
    decide();
    running[me] = goes_on;
    if :: goes_on && reserves && !two_steps -> take(false) :: else fi
  };
  if :: !goes_on -> goto gone :: else fi;
  if :: two_steps -> atomic { take(false) } :: else fi;
  if
  :: atomic { threat == 1 || threat == 2 -> end_badly() }; goto gone
  :: atomic { fences && (holder[row] != me || finished[row]) -> running[me] = false }; goto gone
  :: atomic {
       !fences || (holder[row] == me && !finished[row]) ->
       if :: !undoes_effect -> charge() :: else fi
     }
  fi;
  if
  :: atomic { threat == 1 || threat == 2 -> end_badly() }
  :: atomic { if :: undoes_effect -> charge() :: else fi; take(true); running[me] = false }
  fi;
gone:
  skip
}

#define QUIET (!running[0] && !running[1] && !running[2] && !running[3])

proctype keeper(byte row) {
  do
  :: atomic { threat == 4 && expires && finished[row] -> wipe() }
  :: atomic {
       takes_over && holder[row] != NONE && !finished[row] && !overdue[row] &&
       (threat == 3 || !running[holder[row]]) -> overdue[row] = true
     }
  :: atomic {
       QUIET && holder[row] != NONE && !finished[row] && !takes_over && !acknowledges ->
       NOTE("stuck")
     }
  :: atomic { QUIET && told_done[row / 2] && charges[row / 2] == 0 -> NOTE("lost_work") }
  od
}

init {
  atomic {
    select(design : 0 .. 11);
    select(threat : 0 .. 7);
    holder[0] = NONE; holder[1] = NONE; holder[2] = NONE;
    reserves = true; checks = true;
    by_operation = (design >= 1 && design <= 4);
    if
    :: design == 0 -> reserves = false; expires = true
    :: design == 1
    :: design == 2 -> takes_over = true
    :: design == 3 -> takes_over = true; reconciles = true
    :: design == 4 -> takes_over = true; reconciles = true; fences = true
    :: design == 5 -> checks = false; expires = true; acknowledges = true
    :: design == 6 -> expires = true; takes_over = true; releases = true
    :: design == 7 -> two_steps = true
    :: design == 8 -> expires = true; stores_errors = true
    :: design == 9 -> undoes_claim = true; undoes_effect = true
    :: design == 10 -> undoes_claim = true
    :: design == 11 -> takes_over = true; releases = true; forwards = true
    fi;
    run keeper(0); run keeper(1); run keeper(2);
    run request(0, 0, 0, 10); run request(1, 0, 0, 10); run request(2, 0, 0, 10);
    if
    :: threat == 5 -> run request(3, 0, 1, 10)
    :: threat == 6 -> run request(3, 0, 0, 25)
    :: threat == 7 -> run request(3, 1, 2, 10)
    :: else
    fi
  }
}
