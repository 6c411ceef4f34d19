//! The lines of kernels that Inductor launches from partitions, with stand-ins for its classes.

use crate::job::{Job, Launch};
use crate::python::{Stacks, interpreters, program, record};

#[test]
#[ignore = "needs Python"]
fn a_partitions_kernels_get_their_lines_however_the_compiled_graph_was_made() {
    for python in interpreters("PYTHONS") {
        let job = Job::new();
        // The first is imported. Its copy stands for another checkout that filled Inductor's cache.
        let layers = program(&job, "layers.py");
        std::fs::copy(&layers, job.path("layers.py")).unwrap();
        let mut command = record(&job, "", &python);
        command.arg(program(&job, "partitions.py")).arg(job.path("layers.py"));
        let output = command.run().ok().stdout;
        Stacks::of(job.trace()).check(&output);
    }
}
