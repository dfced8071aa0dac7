package placement_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/placement"
	"github.com/mcplace/mcplace/placement/config"
	"github.com/mcplace/mcplace/placement/internal/arbitrary"
)

type inputs struct {
	Config config.Config
	Leases []lease.Lease
	Fleet  placement.Fleet
	Work   placement.Work
}

func (in inputs) place() placement.Placement {
	return placement.Place(in.Config, in.Leases, in.Fleet, in.Work)
}

// draw returns equal inputs, in memory of their own, for equal seeds. A session may lease a location twice.
func draw(seed uint64) (inputs, *rand.Rand) {
	r := rand.New(rand.NewPCG(seed, 0))
	in := inputs{Config: arbitrary.Config(r), Fleet: arbitrary.Fleet(r), Work: placement.Work{}}
	for range r.IntN(6) {
		s := lease.Session{Request: arbitrary.Request(r)}
		in.Leases, in.Work[s.Session] = append(in.Leases, s.Leases()...), s.Work
	}
	return in, r
}

func forSeeds(t *testing.T, check func(seed uint64) error) {
	t.Parallel()
	for seed := range uint64(1000) {
		if err := check(seed); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

func TestOrderDoesNotMatterAndInputsStay(t *testing.T) {
	forSeeds(t, func(seed uint64) error {
		in, r := draw(seed)
		want := in.place()
		if fresh, _ := draw(seed); !reflect.DeepEqual(in, fresh) {
			return fmt.Errorf("Place changed its inputs: %s", cmp.Diff(fresh, in))
		}
		r.Shuffle(len(in.Leases), func(i, j int) {
			in.Leases[i], in.Leases[j] = in.Leases[j], in.Leases[i]
			want.Leases[i], want.Leases[j] = want.Leases[j], want.Leases[i]
		})
		if got := in.place(); !reflect.DeepEqual(got, want) {
			return fmt.Errorf("the order matters: %s", cmp.Diff(want, got))
		}
		return nil
	})
}

func TestIDChangesExactlyWithTheSpec(t *testing.T) {
	specs, ids := map[placement.ID]string{}, map[string]placement.ID{}
	forSeeds(t, func(seed uint64) error {
		in, _ := draw(seed)
		for _, inst := range in.place().Instances {
			connect := inst.Connect
			if r, ok := connect.(*placement.Remote); ok { // its revision stands for its route
				connect = &placement.Remote{Program: r.Program, Revision: r.Revision, Base: r.Base}
			} else if connect.Kind() == "unplaced" {
				continue
			}
			spec := fmt.Sprintf("%v %s %#v", inst.Slot, inst.RunsOn, connect)
			if had, ok := specs[inst.ID]; ok && had != spec {
				return fmt.Errorf("one ID for\n%s\n%s", had, spec)
			} else if had, ok := ids[spec]; ok && had != inst.ID {
				return fmt.Errorf("two IDs for %s", spec)
			}
			specs[inst.ID], ids[spec] = spec, inst.ID
		}
		return nil
	})
}

func TestEveryServerIsPlacedOrRefused(t *testing.T) {
	forSeeds(t, func(seed uint64) error {
		in, _ := draw(seed)
		p := in.place()
		unused, byID, placed := map[placement.ID]bool{}, map[placement.ID]placement.Instance{}, map[string]int{}
		for _, inst := range p.Instances {
			if u, ok := inst.Connect.(*placement.Unplaced); ok && !strings.Contains(u.Reason, "The fleet: ") && !strings.Contains(u.Reason, "${workspaceFolder}") {
				return fmt.Errorf("the reason %q does not help", u.Reason)
			} else if r, ok := inst.Connect.(*placement.Remote); ok {
				placed[inst.RunsOn]++
				if most := r.Route[len(r.Route)-1].MaxInstances; most > 0 && placed[inst.RunsOn] > most || slices.Contains(in.Fleet.Offline, inst.RunsOn) {
					return fmt.Errorf("%s is full or offline, and has %s", inst.RunsOn, inst.Server)
				}
			}
			byID[inst.ID], unused[inst.ID] = inst, !inst.Kept
		}
		for i, a := range p.Leases {
			project, _ := config.ParseProject(in.Leases[i].Project.Text)
			asked := slices.Collect(maps.Keys(project.Servers))
			for name, entry := range in.Config.Servers {
				if on, switched := project.Switches[name]; on || !switched && !entry.Disabled {
					asked = append(asked, name)
				}
			}
			errors := strings.Join(a.Errors, "\n")
			for _, name := range asked {
				if _, ok := a.Servers[name]; !ok && !strings.Contains(errors, `"`+name+`"`) && !strings.Contains(errors, "not where") {
					return fmt.Errorf("%+v lacks %s", a, name)
				}
			}
			for name, id := range a.Servers {
				if inst := byID[id]; inst.Server != name || inst.Session != "" && inst.Session != a.Session || !slices.Contains(asked, name) {
					return fmt.Errorf("%+v gets %+v as %s", a, inst.Slot, name)
				}
				unused[id] = false
			}
		}
		if len(byID) != len(p.Instances) || slices.Contains(slices.Collect(maps.Values(unused)), true) {
			return fmt.Errorf("an instance is listed twice, or has no lease")
		}
		return nil
	})
}

func TestUnrelatedChangeRestartsNothing(t *testing.T) {
	forSeeds(t, func(seed uint64) error {
		in, r := draw(seed)
		before := in.place()
		in.Fleet.Previous = before.Choices()
		in.Config.Servers["new"] = arbitrary.Server(r)
		for name, entry := range in.Config.Servers {
			entry.Confirm, entry.Prefix = true, new(name+"x")
			in.Config.Servers[name] = entry
		}
		newcomer := lease.Session{Request: arbitrary.Request(r)}
		newcomer.Session = "newcomer"
		in.Leases, in.Work["newcomer"] = append(in.Leases, newcomer.Leases()...), newcomer.Work
		in.Fleet.Envs = append(config.Envs{{Name: "first", Type: config.EnvSSH, Host: "h", Labels: map[string]string{"pool": "a"}}}, in.Fleet.Envs...)

		after := in.place()
		for _, old := range before.Instances {
			same := func(now placement.Instance) bool { return now.ID == old.ID && now.Connect.Kind() == old.Connect.Kind() }
			twice := slices.ContainsFunc(before.Instances, func(other placement.Instance) bool { return other.Slot == old.Slot && other.ID != old.ID })
			if old.Connect.Kind() != "unplaced" && !twice && !slices.ContainsFunc(after.Instances, same) {
				return fmt.Errorf("%s for %s did not stay", old.Server, old.Scope())
			}
		}
		return nil
	})
}
