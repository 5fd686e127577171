//! What textures need of the driver: the handles of references, and functions for `tex.grad`.

use warpsmith::cli::parse_options;
use warpsmith_cubin::{Cubin, Symbol};

const GRADIENT: &str = "tex.grad.3d.v4.f32.f32 {a, b, c, d}|p, [handle, {a, a, a, a}],
    {b, b, b, b}, {c, c, c, c}, {i, i, i, i};";

fn assemble(body: &str, options: &str) -> Result<Cubin, String> {
    let source = format!(
        ".version 8.0\n.target sm_80\n.address_size 64
        .global .texref unused, image; .global .surfref canvas;
        .visible .entry k(.param .u64 data, .param .u8 flag) {{
        .reg .f32 a, b, c, d; .reg .b32 i; .reg .b64 handle; .reg .pred p;
        ld.param.u64 handle, [data]; ld.global.v4.b32 {{a, b, c, i}}, [handle];
        {body} st.global.f32 [handle], a; }}"
    );
    let options = parse_options(options.split(' ').chain(["--verify"])).unwrap();
    let assembled = warpsmith::assemble(&source, &options).map_err(|errors| errors.to_string())?;
    crate::common::check_hazards(&assembled.cubin).unwrap();
    Ok(Cubin::read(&assembled.cubin).unwrap())
}

#[test]
fn the_handles_of_references_follow_the_parameters() {
    let body =
        "suld.b.1d.b32.trap {i}, [canvas, {i}]; tex.1d.v4.f32.s32 {a, b, c, d}, [image, {i}];";
    let cubin = assemble(body, "-arch=sm_90").unwrap();
    let names = Vec::from_iter(cubin.references.iter().map(|it| it.name.as_str()));
    assert_eq!(names, ["unused", "image", "canvas"]);
    assert_eq!(cubin.kernels[0].references, [2, 1]);
    let code = warpsmith_analysis::hazard::instructions(&cubin.kernels[0]).unwrap();
    for place in ["c[0x0][0x21c]", "c[0x0][0x220]"] {
        assert!(code.iter().any(|instruction| instruction.to_string().contains(place)));
    }
    assert_eq!(assemble(body, "-arch=sm_80").unwrap().kernels[0].references, [2, 1]);
    assert!(assemble(body, "-arch=sm_90 -c").unwrap_err().contains("The reference 'canvas'"));
}

#[test]
fn gradients_of_three_axes_call_the_driver() {
    let name = "__cuda_syscall_tex_grad_pred_3d_v4_f32_f32_offset";
    let symbol = Symbol::Function(name.into());
    let program = assemble(GRADIENT, "-arch=sm_90").unwrap();
    assert_eq!(program.kernels[0].system_calls[0].1, name);
    assert_eq!(program.address_table, std::slice::from_ref(&symbol));
    let object = assemble(GRADIENT, "-arch=sm_90 -c").unwrap();
    assert!(object.kernels[0].relocations.iter().any(|it| it.symbol == symbol));
    assert!(assemble(GRADIENT, "-arch=sm_80").unwrap_err().contains("needs sm_90"));
}
