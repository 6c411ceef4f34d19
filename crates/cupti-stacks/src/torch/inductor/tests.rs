//! Matches calls with nodes in small texts of the form that Inductor writes.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::partitions::Partitions;

/// A graph of nodes such as `7 mm_1 mm(x, w)`: the user's line or 0, the name, and the call.
fn graph(nodes: &[&str]) -> String {
    let mut text = "class G:\n    def forward(self, x: \"f32[8]\", v: \"f32[8]\", w):\n".to_owned();
    for node in nodes {
        let [line, name, call] = Vec::from_iter(node.splitn(3, ' '))[..] else { panic!("{node}") };
        text += &match line {
            "0" => "        # No stacktrace found for following nodes\n".to_owned(),
            _ => format!("        # File: /my app/m.py:{line} in f, code: a in b, code: {line}\n"),
        };
        let call = call.replacen('(', ".default(", 1);
        text += &format!("        {name}: \"f32[8]\" = torch.ops.aten.{call};  v = w = None\n\n");
    }
    text + "        return (x,)\n"
}

fn comment(sources: &str, operator: &str) -> String {
    format!("# Topologically Sorted Source Nodes: [{sources}], Original ATen: [aten.{operator}]\n")
}

/// The kernel `triton_k`, which works in place and was first used for the node `relu`.
fn definition() -> String {
    comment("a", "relu")
        + "#   %relu : [num_users=1] = call_function[target=torch.ops.aten.relu.default]\n\
           triton_k = async_compile.triton('triton_k', '''\ndef triton_k(in_out_ptr0):\n''')\n"
}

fn kernel(sources: &str, operator: &str, buffer: u32) -> String {
    let reuse = format!("buf{buffer} = buf{0}; del buf{0}  # reuse\n", buffer - 1);
    reuse + &comment(sources, operator) + &format!("triton_k.run(buf{buffer}, 8)")
}

fn mm(arguments: &str, buffer: u32) -> String {
    format!("extern_kernels.mm({arguments}, out=buf{buffer})")
}

/// The user's line, or 0, for the last line of each of `calls`.
fn lines(header: &str, calls: &[String], graph: &str) -> Vec<u32> {
    let mut code = format!("{header}\n{}def partition_0(args):\n", definition());
    let ends = Vec::from_iter(calls.iter().map(|call| {
        code += &format!("{call}\n");
        code.lines().count() as u32
    }));
    let partitions = Partitions::parse(&code, graph);
    let line = |end| partitions.source_of(end).and_then(|compiled| compiled.places[0].line);
    ends.into_iter().map(|end| line(end).unwrap_or(0)).collect()
}

const LAYERS: [&str; 6] = [
    "1 mm mm(x, w)",
    "2 relu relu(mm)",
    "3 mm_1 mm(relu, w)",
    "4 relu_1 relu(mm_1)",
    "5 mm_2 mm(relu_1, w)",
    "6 relu_2 relu(mm_2)",
];

#[test]
fn a_place_has_its_file_its_function_and_the_text_to_expect() {
    let code = format!(
        "def partition_0(args):\n{}\ndef call(self):\n  y = self.partitions[0](a)",
        mm("x", 0)
    );
    let partitions = Partitions::parse(&code, &graph(&LAYERS));
    let expected = super::place_to_check("/my app/m.py", "1", "f", "a in b, code: 1");
    assert_eq!(partitions.source_of(2).unwrap().places, [expected.unwrap()]);
    assert_eq!([2, 4].map(|line| partitions.is_called_on(line)), [false, true]);
}

#[test]
fn library_calls_follow_their_buffers_and_not_the_schedule() {
    let calls = [mm("buf3, w", 4), mm("buf9, w", 0), "buf2 = torch.ops.aten.mm.default(w)".into()];
    assert_eq!(lines("", &calls, &graph(&LAYERS)), [5, 1, 3]);
}

#[test]
fn with_calls_missing_only_inputs_tell_nodes_apart() {
    let nodes = ["1 mm mm(x, w)", "2 t permute(v)", "2 mm_1 mm(mm, t)", "3 mm_2 mm(mm_1, w)"];
    assert_eq!(lines("", &[mm("buf0, w", 2)], &graph(&nodes)), [0]);
    assert_eq!(lines("", &[mm("buf0, v", 1), mm("buf1, w", 2)], &graph(&nodes)), [2, 3]);
}

#[test]
fn a_call_with_no_node_is_passed_over_and_too_many_calls_get_no_lines() {
    let nodes = graph(&["1 mm mm(x, w)", "2 mm_1 mm(x, w)"]);
    assert_eq!(lines("", &[mm("w", 0), mm("v", 1), mm("w", 2)], &nodes), [1, 0, 2]);
    assert_eq!(lines("", &[mm("w", 0), mm("w", 1), mm("w", 2)], &nodes), [0; 3]);
}

#[test]
fn a_convolution_that_became_a_product_is_not_taken_for_another_product() {
    let nodes = graph(&["1 convolution convolution(x, w)", "2 mm mm(x, w)"]);
    assert_eq!(lines("", &[comment("c", "convolution") + &mm("x, w", 0)], &nodes), [0]);
}

#[test]
fn a_reused_kernel_gets_the_line_of_each_use() {
    let calls = |operator| {
        let layer = |(name, at)| {
            [mm("w", at), kernel(name, if at == 2 { operator } else { "relu" }, at + 1)]
        };
        [("a", 0), ("b", 2), ("c", 4)].map(layer).concat()
    };
    assert_eq!(lines("", &calls("relu"), &graph(&LAYERS)), [1, 2, 3, 4, 5, 6]);
    assert_eq!(lines("", &calls("clamp"), &graph(&LAYERS)), [1, 2, 3, 0, 5, 6]);
}

#[test]
fn names_decide_between_candidates_only_in_a_backward_graph() {
    let calls = [kernel("a", "relu", 1), kernel("relu_2", "relu", 3)];
    assert_eq!(lines("# AOT ID: ['0_forward']", &calls, &graph(&LAYERS)), [2, 0]);
    assert_eq!(lines("# AOT ID: ['0_backward']", &calls, &graph(&LAYERS)), [2, 6]);
}

#[test]
fn subgraphs_and_nodes_without_a_traceback_give_no_line() {
    let nodes = graph(&["1 mm mm(x, w)", "0 mm_1 mm(mm, w)"]) + &graph(&["9 mm mm(x, w)"]);
    let calls = [mm("w", 0), mm("w", 1), format!("def true_graph_0(args):\n{}", mm("w", 0))];
    assert_eq!(lines("", &calls, &nodes), [1, 0, 0]);
}

/// The lines of `text` in any order, some of them cut and joined by any text.
fn damaged(text: &str) -> impl Strategy<Value = String> + use<> {
    let line = prop::sample::select(Vec::from_iter(text.lines().map(String::from)));
    let part = (line, 0..400usize, prop_oneof![9 => Just("\n".to_owned()), 1 => ".{0,4}"]);
    let part = part.prop_map(|(line, kept, end)| String::from_iter(line.chars().take(kept)) + &end);
    prop::collection::vec(part, 0..40).prop_map(|parts| parts.concat())
}

fn all_calls() -> String {
    let calls = [mm("x, w", 0), kernel("b", "relu", 1), mm("w", u32::MAX), kernel("mm", "mm", 3)];
    calls.join("\n") + "\nbuf2 = buf0[1]\n" + &definition()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_text_gives_only_lines_that_the_graph_has(
        code in damaged(&all_calls()),
        graph in damaged(&graph(&LAYERS).replace("return", "")),
    ) {
        let calls = Vec::from_iter(code.lines().map(String::from));
        for line in lines("'0_backward'", &calls, &graph) {
            prop_assert!(line == 0 || graph.contains(&format!(":{line} in ")), "{line}");
        }
    }

    #[test]
    fn whichever_calls_are_left_out_no_line_is_wrong(kept in prop::array::uniform6(any::<bool>())) {
        let layer = |(name, at)| [mm("w", at), kernel(name, "relu", at + 1)];
        let all = [("a", 0), ("b", 2), ("c", 4)].map(layer).concat();
        let (right, calls): (Vec<u32>, Vec<_>) = (1..).zip(all).filter(|it| kept[it.0 as usize - 1]).unzip();
        for (line, right) in lines("", &calls, &graph(&LAYERS)).into_iter().zip(right) {
            prop_assert!(line == 0 || line == right);
        }
    }
}
