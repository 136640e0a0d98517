//! The solver of the Jacobi example, compared with numpy.

#[path = "../../examples/jacobi/cpu.rs"]
mod cpu;
#[path = "../../examples/jacobi/solver.rs"]
mod solver;

use solver::{Problem, Solver};
use trunnion::Device;
use trunnion_testkit::run_python;

crate::cases![the_solver_matches_numpy];

/// The solver rounds every operation as numpy does, so the results are bit-identical.
fn the_solver_matches_numpy(device: Device) {
    // In the second case, each row spans two workgroups, and there are more workgroups than the
    // final reduction has threads.
    for (side, sweeps, steps) in [(11, 17, 6), (131, 1, 2)] {
        let dir = run_python(&format!(
            "
            import numpy as np
            plate = np.zeros(({side}, {side}), 'f4')
            plate[0] = 1
            changes = []
            for sweep in range(1, {sweeps} * {steps} + 1):
                old = plate.copy()
                around = (old[1:-1, :-2] + old[1:-1, 2:]) + (old[:-2, 1:-1] + old[2:, 1:-1])
                plate[1:-1, 1:-1] = np.float32(0.25) * (around + np.float32(0.01))
                if sweep % {sweeps} == 0:
                    changes.append(np.abs(plate - old).max())
            np.concatenate([changes, plate.ravel()]).astype('f4').tofile('expected')
            "
        ));
        let expected = std::fs::read(dir.path().join("expected")).unwrap();
        let expected: Vec<f32> = bytemuck::pod_collect_to_vec(&expected);

        let mut solver = Solver::new(&device, Problem { side, source: 0.01 }, sweeps).unwrap();
        let changes: Vec<_> = (0..steps).map(|_| solver.step().unwrap()).collect();
        assert_eq!(changes, expected[..steps]);
        assert!(solver.values().unwrap() == expected[steps..], "with a side of {side}");
    }
}
