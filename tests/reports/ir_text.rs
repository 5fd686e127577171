//! The text form of the IR.

use rayon::prelude::*;
use warpsmith::research::Function;

use super::{printed, ptx_of};

#[test]
fn every_stage_reads_back_as_it_was_written() {
    let cases = [
        "compact",
        "float-forms",
        "call-conventions",
        "tensor-maps",
        "register-trade",
        "local-median",
    ];
    cases.par_iter().for_each(|name| {
        let stages = "--emit=lowered,optimized,selected,scheduled,allocated";
        let listings = printed(&ptx_of(name), &["-arch=sm_90a", stages]);
        assert!(listings.contains(", allocated\n") && listings.contains(": word in "));
        for listing in listings.split_terminator("\n\n") {
            let (title, text) = listing.split_once('\n').unwrap();
            let function: Function =
                text.parse().unwrap_or_else(|error| panic!("{title}, {error}\n{text}"));
            assert_eq!(function.to_string().trim_end(), text, "{title}");
        }
    });
}

#[test]
fn mistakes_are_named_with_their_lines() {
    let text = "block0:\n    v0: word = add 0x1, 0x2\n    jump to block1\nblock1:\n    STS base:v0, offset:0x0, v0\n    exit\n";
    assert!(text.parse::<Function>().is_ok());
    for (right, wrong, complaint) in [
        ("add", "plus", "line 2: `plus` is not an operation"),
        ("word", "ward", "line 2: `ward` is not a type"),
        ("0x2", "0x100000000", "line 2: `0x100000000` does not fit"),
        ("v0:", "v99999999999:", "line 2: `v99999999999` is not v and a number"),
        ("to block1", "to block2", "line 3: there is no block2"),
        ("block1:", "block0:", "line 4: block0 is defined twice"),
        ("STS", "STS.WHAT", "line 5: `WHAT` is not a modifier"),
        ("base:v0", "base:v1", "line 5: there is no v1"),
        ("0x2", "0x2.wide", "its operands do not fit its operation"),
        ("    exit\n", "", "block1: it has no terminator"),
        (text, "", "starts with a block"),
    ] {
        let error = text.replace(right, wrong).parse::<Function>().err();
        assert!(
            error.as_ref().is_some_and(|it| it.to_string().contains(complaint)),
            "{wrong}: {error:?}"
        );
    }
}
